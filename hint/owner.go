package hint

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

type ownerKey struct{}

// withOwner lets the requests of a loopback connection ask whether this process's user made it.
func withOwner(ctx context.Context, conn net.Conn) context.Context {
	accepted := time.Now()
	return context.WithValue(ctx, ownerKey{}, sync.OnceValue(func() bool {
		owner, err := ownerOf(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr), accepted)
		return err == nil && owner == os.Geteuid()
	}))
}

func isFromOwnUser(r *http.Request) bool { return r.Context().Value(ownerKey{}).(func() bool)() }

// ownerOf returns the user whose socket has been at local since a given time, and is connected to remote or, if that is
// zero, listens.
func ownerOf(local, remote *net.TCPAddr, since time.Time) (uid int, err error) {
	const tries = 4 // Linux can pass over a socket while others come and go
	for range tries {
		for _, table := range socketTables {
			for _, s := range table.after(since) {
				isOpen := s.Inode != 0 // a closed one is listed as root's
				isConnected := int(s.RemPort) == remote.Port && (remote.Port == 0 || s.RemAddr.Equal(remote.IP))
				if isOpen && isConnected && int(s.LocalPort) == local.Port && s.LocalAddr.Equal(local.IP) {
					return int(s.UID), nil
				}
			}
		}
		since = time.Now()
	}
	return 0, errors.New("/proc/net/tcp does not list the socket")
}

// Java connects to IPv4 from a socket of the second.
var socketTables = []*socketTable{{read: procfs.FS.NetTCP}, {read: procfs.FS.NetTCP6}} //nolint:staticcheck // netlink is faster, but sandboxes and emulators may lack it

// socketTable lets connections that come together share one reading, which takes milliseconds.
type socketTable struct {
	read func(procfs.FS) (procfs.NetTCP, error)

	mu      sync.Mutex
	readAt  time.Time
	sockets procfs.NetTCP
}

// after never gives an older listing, in which the port may have been another user's.
func (t *socketTable) after(moment time.Time) procfs.NetTCP {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.readAt.After(moment) {
		t.readAt, t.sockets = time.Now(), nil
		if system, err := procfs.NewDefaultFS(); err == nil {
			t.sockets, _ = t.read(system) // a machine may lack either
		}
	}
	return t.sockets
}
