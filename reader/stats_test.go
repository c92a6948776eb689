package reader

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

func sleeping(pause time.Duration) []Stage {
	return []Stage{Filter("cls", func([]byte, *rand.Rand) (bool, error) { time.Sleep(pause); return true, nil })}
}

// The clock of synctest moves only while every goroutine sleeps, so the machine's speed plays no part.
func TestTheSlowStageIsNamedOnce(t *testing.T) {
	const samples, pause = 120, 80 * time.Millisecond
	source, _ := fixture.Random(1, samples, 1<<10).Pack(t, "", writer.Options{})
	for step, want := range map[time.Duration]int{10 * time.Millisecond: 1, 8 * pause: 0} {
		synctest.Test(t, func(t *testing.T) {
			log := &fixture.Log{}
			r := open(t, source, Options{BatchSize: 4, Stages: sleeping(pause), Workers: 1, Epochs: 1, Logger: log.Logger()})
			waited := time.Duration(0)
			for batch, err := range r.Epoch(t.Context()) {
				check.NoError(t, err)
				waited += batch.Waited
				time.Sleep(step)
			}
			s := r.Stats()
			check.Equal(t, log.Count("the slow stage is decoding, on 1 workers"), want)
			check.Equal(t, []time.Duration{s.Waited, s.Decode.Waited, s.Decode.Busy}, []time.Duration{waited, waited, samples * pause})
			check.True(t, (s.WaitShare() > 0.5) == (want == 1) && (want == 1 || s.Decode.Blocked > s.Elapsed/2), "%+v", s)
		})
	}
}

func TestAWaitForTheNetworkCountsAsFetching(t *testing.T) {
	_, proxy := s3server.Fake(t)
	source, _ := fixture.Random(1, 8, 60<<10).Pack(t, "s3://datasets/d", writer.Options{})
	proxy.Set(faultproxy.Link{Rate: 2e6})
	r := open(t, source, Options{BatchSize: 4, CacheDir: CacheOff})
	readEpoch(t, r, nil)
	s := r.Stats()
	check.True(t, s.Fetch.Waited > 0 && s.Fetch.Waited+s.Decode.Waited+s.Upload.Waited <= s.Waited, "%+v", s)
}

func TestReadAheadAndWorkersSetByHandHold(t *testing.T) {
	_, proxy := s3server.Fake(t)
	source, size := fixture.Random(1, 200, 60<<10).Pack(t, "s3://datasets/d", writer.Options{})
	var running, most atomic.Int64
	r := open(t, source, Options{BatchSize: 4, NoShuffle: true, ReadAhead: 1 << 20, Workers: 3, Connections: 2, CacheDir: t.TempDir(), Stages: []Stage{
		Filter("cls", func([]byte, *rand.Rand) (bool, error) {
			for now, seen := running.Add(1), most.Load(); now > seen && !most.CompareAndSwap(seen, now); {
				seen = most.Load()
			}
			defer running.Add(-1)
			time.Sleep(2 * time.Millisecond)
			return true, nil
		}),
	}})
	_, err := tryRead(t, r, nil, 2)
	check.NoError(t, err)
	time.Sleep(200 * time.Millisecond)
	check.True(t, proxy.ShardBytes.Load() < size/2, "%d of %d bytes were fetched ahead", proxy.ShardBytes.Load(), size)
	readEpoch(t, r, nil)
	cold := r.Stats()
	check.Equal(t, []int64{most.Load(), int64(cold.Workers), int64(cold.Connections), cold.ReadAhead}, []int64{3, 3, 2, 1 << 20})
	readEpoch(t, r, nil)
	warm := r.Stats()
	check.True(t, cold.CacheMisses > 10 && cold.CacheHits == 0 && warm.CacheHits == cold.CacheMisses && warm.CacheMisses == 0 && warm.Fetch.Busy > 0, "%+v, then %+v", cold, warm)
}

func TestMetricsAndTrace(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.NoError(t, err)
	address, dir := listener.Addr().String(), t.TempDir()
	source, _ := photoFiles(20).Pack(t, "", writer.Options{})
	opts := Options{BatchSize: 5, Rank: 1, WorldSize: 2, Image: "center-crop=4", MetricsAddress: address, Trace: filepath.Join(dir, "run.json")}
	_, err = Open(t.Context(), source, opts)
	check.ErrorContains(t, err, "serving metrics", "in use")
	check.NoError(t, listener.Close())

	r := open(t, source, opts)
	for range 3 {
		readEpoch(t, r, nil)
	}
	reply, err := http.Get("http://" + address + "/metrics")
	check.NoError(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	check.NoError(t, err)
	for _, line := range []string{`shardctl_reader_samples_total{rank="1"} 30`, `shardctl_reader_epoch{rank="1"} 2`} {
		check.True(t, strings.Contains(string(text), line+"\n"), "%s is not in %s", line, text)
	}

	check.NoError(t, r.Close())
	var events []struct {
		Name, Ph string
		Tid      int
		Ts, Dur  float64
	}
	check.NoError(t, json.Unmarshal(fixture.Read(t, dir)["run.rank1.json"], &events))
	spans, ends := map[string]int{}, map[int]float64{}
	for _, event := range events {
		if event.Ph == "X" {
			check.True(t, event.Ts >= ends[event.Tid]-0.01, "%+v overlaps the span before it", event)
			spans[event.Name], ends[event.Tid] = spans[event.Name]+1, event.Ts+event.Dur
		}
	}
	check.True(t, spans["step"] == 6 && spans["wait"] == 6 && spans["decode"] >= 30 && spans["shard-000000.tar"] > 0, "%v", spans)
	_, err = os.Stat(opts.Trace)
	check.True(t, err != nil, "a rank wrote to the name that all share")
}
