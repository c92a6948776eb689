package hint

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"

	"github.com/prometheus/procfs"
)

type ownerKey struct{}

// withOwner lets the requests of a loopback connection ask whether this process's user made it.
func withOwner(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, ownerKey{}, sync.OnceValue(func() bool {
		owner, err := ownerOf(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
		return err == nil && owner == os.Geteuid()
	}))
}

func isFromOwnUser(r *http.Request) bool { return r.Context().Value(ownerKey{}).(func() bool)() }

// ownerOf returns the user whose socket is at local and is connected to remote or, if that is zero, listens.
func ownerOf(local, remote *net.TCPAddr) (uid int, err error) {
	const tries = 4 // Linux can pass over a socket while others come and go
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	for range tries {
		for _, list := range []func() (procfs.NetTCP, error){system.NetTCP, system.NetTCP6} { // Java connects to IPv4 from the second
			sockets, _ := list() // a machine may lack either
			for _, s := range sockets {
				isOpen := s.Inode != 0 // a closed one is listed as root's
				isConnected := int(s.RemPort) == remote.Port && (remote.Port == 0 || s.RemAddr.Equal(remote.IP))
				if isOpen && isConnected && int(s.LocalPort) == local.Port && s.LocalAddr.Equal(local.IP) {
					return int(s.UID), nil
				}
			}
		}
	}
	return 0, errors.New("/proc/net/tcp does not list the socket")
}
