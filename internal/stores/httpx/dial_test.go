package httpx

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestConnectionsAreSpreadOverANamesAddresses(t *testing.T) {
	for _, test := range []struct {
		addresses []string
		want      map[string]int
	}{
		{[]string{"127.0.0.2", "127.0.0.3", "127.0.0.4", "::1"}, map[string]int{"127.0.0.2:80": 2, "127.0.0.3:80": 2, "127.0.0.4:80": 2}},
		{[]string{"127.0.0.2", "127.0.0.9"}, map[string]int{"127.0.0.2:80": 3, "store:80": 3}}, // one is down
		{[]string{"::1", "127.0.0.2", "127.0.0.3"}, map[string]int{"store:80": 6}},
		{nil, map[string]int{"store:80": 6}},
	} {
		reached := map[string]int{}
		d := &spreadingDialer{
			lookUp: func(context.Context, string, string) (found []netip.Addr, _ error) {
				for _, address := range test.addresses {
					found = append(found, netip.MustParseAddr(address))
				}
				return found, nil
			},
			dial: func(_ context.Context, _, address string) (net.Conn, error) {
				if address == "127.0.0.9:80" {
					return nil, errors.New("refused")
				}
				reached[address]++
				return nil, nil
			},
		}
		for range 6 {
			_, err := d.DialContext(t.Context(), "tcp", "store:80")
			check.NoError(t, err)
		}
		check.Equal(t, reached, test.want)
	}
}
