package httpx

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

// spreadingDialer takes the addresses of a name in turn. Go's dialer always takes the first, and one of a store's
// servers cannot fill a fast link.
type spreadingDialer struct {
	lookUp func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	turns  atomic.Uint32
}

func newSpreadingDialer() *spreadingDialer {
	dialer := &net.Dialer{Timeout: 5 * time.Second, KeepAlive: 15 * time.Second}
	return &spreadingDialer{lookUp: net.DefaultResolver.LookupNetIP, dial: dialer.DialContext}
}

func (d *spreadingDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	const patience = time.Second // with one address, before all are tried
	host, port, _ := net.SplitHostPort(address)
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found, _ := d.lookUp(limited, "ip", host) // dialling by name, below, reports a failure
	// The resolver puts first the IP version that this machine has a route for.
	usable := slices.DeleteFunc(slices.Clone(found), func(a netip.Addr) bool { return a.Unmap().Is4() != found[0].Unmap().Is4() })
	if len(usable) > 1 {
		slices.SortFunc(usable, netip.Addr.Compare)
		chosen := usable[d.turns.Add(1)%uint32(len(usable))]
		if conn, err := d.dial(limited, network, net.JoinHostPort(chosen.Unmap().String(), port)); err == nil {
			return conn, nil
		}
	}
	return d.dial(ctx, network, address)
}
