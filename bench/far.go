package main

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

const s5cmd = "s5cmd"

var distantLink = faultproxy.Link{Latency: 30 * time.Millisecond, ConnectionRate: 40e6, Rate: 400e6}

func init() {
	measurements["far"] = (*bench).coldEpoch
	measurements["first"] = (*bench).firstBatch
}

// copying is a contender whose whole command is timed. The command is given an empty folder.
func (b *bench) copying(name string, r role, p prepared, link *faultproxy.Proxy, command func(folder string) (outcome, error)) contender {
	return contender{name: name, role: r, run: func(int) (figure, error) {
		folder, err := b.emptyCache()
		if err != nil {
			return figure{}, err
		}
		defer os.RemoveAll(folder)
		link.ShardBytes.Store(0)
		result, err := command(folder)
		if fetched := float64(link.ShardBytes.Load()) / p.bytes; err == nil && fetched < 0.99 {
			err = fmt.Errorf("%s fetched only %.3f times the shards' bytes", name, fetched)
		}
		return figure{value: p.bytes / 1e6 / result.seconds, cpu: result.cpu / float64(p.size()), heldMiB: result.heldMiB}, err
	}}
}

func (b *bench) coldEpoch() error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	link := faultproxy.Start(b.minio.URL, distantLink)
	defer link.Close()
	bare := contender{name: "the link, nothing kept", role: yardstick, run: func(int) (figure, error) { return b.drainShards(p, link.URL) }}
	contenders := []contender{bare}
	meanRequest, fetched := math.Inf(1), 0.0 // the worst of any run
	for _, command := range []string{"read", "sync"} {
		contenders = append(contenders, b.copying(us+" "+command, ours, p, link, func(folder string) (outcome, error) {
			before := link.Requests.Load()
			result, err := shardctl(command, p.remote(), "--endpoint", link.URL, "--cache", folder)
			meanRequest = min(meanRequest, p.bytes/1e6/float64(link.Requests.Load()-before))
			fetched = max(fetched, float64(link.ShardBytes.Load())/p.bytes)
			return result, err
		}))
	}
	if chosen(s5cmd) {
		contenders = append(contenders, b.copying(s5cmd, rival, p, link, func(folder string) (outcome, error) {
			return measure(tool("bench-s5cmd", s5cmd), "--endpoint-url", link.URL, "cp", p.remote()+"/*.tar", folder+"/")
		}))
	}
	cold := task{set: photoSet, endpoint: link.URL, seconds: 4, workers: []int{4, 8, 16}, score: func(p prepared, t trial) figure {
		return figure{value: p.megabytes(t.Samples) / t.Seconds, cpu: t.CPU / t.Samples, heldMiB: t.heldMiB}
	}}
	c, err := b.compare(comparison{Title: "A cold epoch over the far link", Unit: "MB/s", Charted: true}, onUsedMemory(2<<30, append(contenders, b.peers(p, cold, allPeers...)...)...)...)
	if err != nil {
		return err
	}
	b.result.Costs = costs{Fetch: median(c.of(us + " read").CPU), Megabytes: p.megabytes(1), Requests: p.megabytes(1) / meanRequest}
	carried := median(c.of(bare.name).Values)
	b.judge("the far link itself", "95% of its rate", carried >= 0.95*distantLink.Rate/1e6, number(carried)+" MB/s")
	b.note("cores that the bare link takes", fmt.Sprintf("%.1f", median(c.of(bare.name).CPU)*carried/p.megabytes(1)))
	b.hold("a cold epoch over the far link", c.of(us+" read"), c.of(s5cmd), goal{ratio: 0.97, of: s5cmd})
	b.hold("`sync` over the far link", c.of(us+" sync"), c.of(s5cmd), goal{ratio: 0.97, of: s5cmd})
	b.report("what `read` and `sync` fetch, at worst", "each byte once", fetched < 1.01,
		"%.3fx the shards' bytes, %s MB a request", fetched, number(meanRequest))
	return nil
}

// drainShards shows that the proxy and MinIO, which share the cores with those who are measured, can fill the link.
func (b *bench) drainShards(p prepared, endpoint string) (figure, error) {
	var group errgroup.Group
	began, cpu := time.Now(), ownCPU()+cpuOf(b.minio.PID)
	for _, file := range p.files {
		group.Go(func() error {
			reply, err := http.Get(endpoint + "/" + p.bucketPath() + "/tar/" + filepath.Base(file))
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if reply.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s", file, reply.Status)
			}
			_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, reply.Body, make([]byte, 256<<10)) // Discard's own buffer is small
			return err
		})
	}
	err := group.Wait()
	return figure{value: p.bytes / 1e6 / time.Since(began).Seconds(), cpu: (ownCPU() + cpuOf(b.minio.PID) - cpu) / float64(p.size())}, err
}

func (b *bench) firstBatch() error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	link := faultproxy.Start(b.minio.URL, distantLink)
	defer link.Close()
	stateFile := b.path("state.json")
	if _, err := shardctl("read", p.remote(), "--cache", "off", "--steps", fmt.Sprint(p.size()/64/2+3), "--state", stateFile); err != nil {
		return err
	}
	state, err := os.ReadFile(stateFile)
	if err != nil {
		return err
	}
	starting := func(name string, flags ...string) contender {
		return contender{name: name, role: ours, run: func(int) (figure, error) {
			cache, err := b.emptyCache()
			if err == nil {
				err = os.WriteFile(stateFile, state, 0o666)
			}
			if err != nil {
				return figure{}, err
			}
			result, err := shardctl(slices.Concat([]string{"read", p.remote(), "--endpoint", link.URL, "--cache", cache, "--image", augment, "--keys", "--steps", "1"}, flags)...)
			if err != nil {
				return figure{}, err
			}
			return figure{value: result.lines[0]}, nil
		}}
	}
	first := task{set: photoSet, endpoint: link.URL, decode: true, workers: workersFor(photoSet, 0, cores), score: func(_ prepared, t trial) figure { return figure{value: t.FirstBatch} }}
	c, err := b.compare(comparison{Title: "The first batch of photos over the far link", Unit: "s", LowerWins: true, Charted: true},
		append([]contender{starting(us), starting(us+", resumed", "--state", stateFile)}, b.peers(p, first, allPeers...)...)...)
	if err != nil {
		return err
	}
	sooner := goal{ratio: 1, atMost: true, of: "the soonest peer"}
	b.hold("first batch over the far link", c.of(us), c.bestPeer(), sooner)
	b.hold("the same, resumed in mid-epoch", c.of(us+", resumed"), c.bestPeer(), sooner)
	return nil
}
