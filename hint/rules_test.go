package hint

import (
	"net"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestTheLimiterFillsALinkAndNoMore(t *testing.T) {
	for _, link := range []struct {
		rate, connectionRate float64
		least, most          int
	}{
		{5e6, 40e6, 2, 6},
		{400e6, 40e6, 10, 26},
		{1e12, 2e6, maxHintedLoads, maxHintedLoads},
	} {
		var p loadLimiter
		for range 200 {
			for p.hasRoom() {
				p.running++
			}
			p.finish(requestBytes, time.Duration(requestBytes/min(link.connectionRate, link.rate/float64(p.running))*float64(time.Second)))
		}
		loads := minHintedLoads + p.extra
		check.True(t, loads >= link.least && loads <= link.most, "%+v: %d loads at once", link, loads)
	}
}

func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	for _, ip := range []net.IP{nil, net.IPv4zero, net.IPv6unspecified, net.IPv4(192, 0, 2, 1)} {
		check.ErrorContains(t, checkToken("", &net.TCPAddr{IP: ip}), "a token is needed")
		check.NoError(t, checkToken("token", &net.TCPAddr{IP: ip}))
	}
	var defaults Options
	address, err := defaults.complete()
	check.NoError(t, err)
	check.Equal(t, address.String(), "127.0.0.1:7420")
}
