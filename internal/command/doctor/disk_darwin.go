package doctor

import (
	"os"

	"golang.org/x/sys/unix"
)

// bypassPageCache keeps what is written from now on out of it.
func bypassPageCache(file *os.File) error {
	_, err := unix.FcntlInt(file.Fd(), unix.F_NOCACHE, 1)
	return err
}
