package doctor

import (
	"os"

	"golang.org/x/sys/unix"
)

// bypassPageCache drops what has been written and synced.
func bypassPageCache(file *os.File) error {
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}
