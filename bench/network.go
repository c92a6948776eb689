package main

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"

	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

func init() {
	measurements["network"] = (*bench).networkCPU
	measurements["stalls"] = (*bench).stalls
}

// networkCPU measures what a byte costs on a link that nothing paces, with the checksums and the cache on.
func (b *bench) networkCPU() error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	link := faultproxy.Start(b.minio.URL, faultproxy.Link{})
	defer link.Close()
	target, err := url.Parse(link.URL)
	if err != nil {
		return err
	}
	secure := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(target))
	defer secure.Close()
	authority := b.path("authority.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o666); err != nil {
		return err
	}
	for _, way := range []struct{ name, url string }{{"HTTP", link.URL}, {"TLS", secure.URL}} {
		command := func(name string, r role, args func(folder string) []string) contender {
			return b.copying(name, r, p, link, func(folder string) (outcome, error) {
				return measure("env", append([]string{"SSL_CERT_FILE=" + authority}, args(folder)...)...)
			})
		}
		contenders := []contender{command(us, ours, func(folder string) []string {
			return []string{"bin/shardctl", "read", p.remote(), "--endpoint", way.url, "--cache", folder}
		})}
		if chosen(s5cmd) {
			contenders = append(contenders, command(s5cmd, rival, func(folder string) []string {
				return []string{tool("bench-s5cmd", s5cmd), "--endpoint-url", way.url, "cp", p.remote() + "/*.tar", folder + "/"}
			}))
		}
		c, err := b.compare(comparison{Title: "A cold epoch over an unpaced link, " + way.name, Unit: "MB/s"}, onUsedMemory(2<<30, contenders...)...)
		if err != nil {
			return err
		}
		b.hold("a cold epoch over an unpaced link, "+way.name, c.of(us), c.of(s5cmd), goal{ratio: 1.2, atMost: true, of: s5cmd, cost: cpuTime})
	}
	return nil
}

// stalls has replies stop halfway and never go on, so only a second request can save the time.
func (b *bench) stalls() error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	link, stalling := faultproxy.Start(b.minio.URL, distantLink), distantLink
	defer link.Close()
	stalling.Fault, stalling.Share = faultproxy.Stall, 0.01
	over := func(name string, way faultproxy.Link) contender {
		return contender{name: name, role: ours, run: func(int) (figure, error) {
			link.Set(way)
			return readRate(p.remote(), "--endpoint", link.URL, "--cache", "off", "--epochs", "3")
		}}
	}
	c, err := b.compare(comparison{Title: "Raw photos over the far link", Unit: "images/s"}, onUsedMemory(1<<30, over("1% of replies stall", stalling), over("no stalls", distantLink))...)
	if err == nil {
		b.note("replies that stalled, in all rounds", fmt.Sprint(link.Fired.Load()))
		b.hold("the far link with 1% of replies stalled", c.Standings[0], c.Standings[1], goal{ratio: 0.95, of: "no stalls"})
	}
	return err
}
