package hint_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

func send(t *testing.T, s *served.Service, client, priority string, keys ...string) {
	t.Helper()
	check.NoError(t, hint.Send(t.Context(), s.URL, hint.Message{ClientID: client, Priority: priority, Keys: keys}))
}

func shardName(n int) string { return fmt.Sprintf("shard-%06d.tar", n) }

func TestHintedShardsAndSamplesAreFetchedBeforeTheyAreAskedFor(t *testing.T) {
	dir, _ := fixture.Random(1, 120, 40<<10).Pack(t, "", writer.Options{ShardSamples: 40, NoShuffle: true})
	files, store := fixture.Read(t, dir), served.Web(t, dir)
	s := served.Start(t, store.URL, hint.Options{})
	store.ShardBytes.Store(0)
	request(t, http.MethodPost, s.URL+"/hint", "\ufeff"+`{"client_id":"node_01","prediction_id":"epoch_4_batch_100","anticipated_keys":["shard-000001.tar"],"priority":"high"}`+"\r\n").
		says(t, http.StatusAccepted, "epoch_4_batch_100")
	s.AwaitIdle()
	size := int64(len(files[shardName(1)]))
	check.Equal(t, []int64{store.ShardBytes.Load(), s.Metric("prefetched_bytes_total")}, []int64{size, size})

	send(t, s, "node_01", "", "00080", "00080", "00045", shardName(1))
	s.AwaitIdle()
	fetched := store.ShardBytes.Load()
	check.True(t, fetched > size && fetched < size*3/2, "one sample's chunk took %d bytes", fetched-size)
	get(t, s.URL+"/"+shardName(1)).is(t, http.StatusOK, files[shardName(1)])
	get(t, s.URL+"/"+shardName(2), "Range", "bytes=0-19999").is(t, http.StatusPartialContent, files[shardName(2)][:20000])
	check.Equal(t, store.ShardBytes.Load(), fetched)
}

func TestHintsWaitInMemoryWhereTheCacheIsFull(t *testing.T) {
	dir, size := fixture.Random(2, 200, 60<<10).Pack(t, "", writer.Options{ShardSamples: 10})
	files := fixture.Read(t, dir)
	var names []string
	for n := range 20 {
		names = append(names, shardName(n))
	}
	for _, opts := range []hint.Options{
		{CacheDir: reader.CacheOff, Memory: 4 << 20},
		{CacheSize: 100 << 10, Memory: 4 << 20},
		{CacheDir: reader.CacheOff, Memory: 512 << 10}, // one shard fills it
	} {
		store := served.Web(t, dir)
		s := served.Start(t, store.URL, opts)
		store.ShardBytes.Store(0)
		send(t, s, "a", "", names...)
		for _, name := range names {
			s.AwaitIdle()
			check.True(t, s.Metric("memory_bytes") < 5<<20, "it holds %d bytes", s.Metric("memory_bytes"))
			get(t, s.URL+"/"+name).is(t, http.StatusOK, files[name])
		}
		check.Equal(t, []int64{s.Metric(`pieces_total{from="store"}`), store.ShardBytes.Load()}, []int64{0, size})
	}
}

func TestAPlanIsFollowedAtADistance(t *testing.T) {
	dir, size := fixture.Random(3, 200, 60<<10).Pack(t, "", writer.Options{ShardSamples: 10, NoShuffle: true})
	files := fixture.Read(t, dir)
	s := served.Start(t, dir, hint.Options{Ahead: 1 << 20})
	plan := func(offset int64) int64 {
		check.NoError(t, hint.Send(t.Context(), s.URL, hint.Message{ClientID: "a", Plan: &hint.Plan{NoShuffle: true, BatchSize: 5, Offset: offset, Epochs: 1}}))
		s.AwaitIdle()
		return s.Metric("prefetched_bytes_total")
	}
	lead := plan(50)
	check.True(t, lead > 900<<10 && lead < 2<<20, "it went %d bytes ahead", lead)
	check.Equal(t, plan(50), lead)
	for n := 5; n < 10; n++ { // reading moves it on
		get(t, s.URL+"/"+shardName(n)).is(t, http.StatusOK, files[shardName(n)])
		s.AwaitIdle()
	}
	plan(180) // and so does a later position
	fetched := plan(180)
	check.True(t, fetched < size*6/10, "it fetched %d of %d bytes", fetched, size)
	for n := 18; n < 20; n++ {
		get(t, s.URL+"/"+shardName(n)).is(t, http.StatusOK, files[shardName(n)])
		s.AwaitIdle()
	}
	check.Equal(t, s.Metric(`pieces_total{from="store"}`), 0)
}

// gatedStore holds each request for a shard's content until the test lets it through.
type gatedStore struct {
	*served.Service
	t     *testing.T
	gates map[string]chan struct{}

	mu    sync.Mutex
	asked []string
}

// gated serves shards named by one letter each.
func gated(t *testing.T, letters string) *gatedStore {
	g, files := &gatedStore{t: t, gates: map[string]chan struct{}{}}, fixture.Files{}
	for letter := range strings.SplitSeq(letters, "") {
		files[letter+".tar"], g.gates[letter] = []byte("content"), make(chan struct{})
	}
	web := http.FileServerFS(os.DirFS(files.Write(t)))
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if letter := r.URL.Path[1:2]; g.gates[letter] != nil && r.Header.Get("Range") != "bytes=0-0" {
			g.mu.Lock()
			if !slices.Contains(g.asked, letter) { // it may be tried again
				g.asked = append(g.asked, letter)
			}
			g.mu.Unlock()
			select {
			case <-g.gates[letter]:
			case <-r.Context().Done():
			}
		}
		web.ServeHTTP(w, r)
	}))
	t.Cleanup(store.Close)
	g.Service = served.Start(t, store.URL+"/{"+strings.Join(strings.Split(letters, ""), ",")+"}.tar", hint.Options{})
	return g
}

func (g *gatedStore) hint(client, priority, letters string) {
	var names []string
	for _, letter := range letters {
		names = append(names, string(letter)+".tar")
	}
	send(g.t, g.Service, client, priority, names...)
}

// await returns the shards that have been asked for, sorted, once there are so many.
func (g *gatedStore) await(count int) (asked []string) {
	served.Await(g.t, "requests to the store", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		asked = slices.Sorted(slices.Values(g.asked))
		return len(asked) >= count
	})
	return asked
}

func (g *gatedStore) expect(letters string) {
	g.t.Helper()
	check.Equal(g.t, g.await(len(letters)), slices.Sorted(strings.SplitSeq(letters, "")))
}

func (g *gatedStore) open(letters string) {
	for _, letter := range letters {
		close(g.gates[string(letter)])
	}
}

func TestHigherPrioritiesGoFirst(t *testing.T) {
	g := gated(t, "abhijnopl")
	g.hint("busy", "low", "ab")
	g.expect("ab")
	g.hint("1", "low", "l")
	g.hint("2", "normal", "nop")
	g.hint("3", "high", "hij")
	// A load that ends makes room for one more, or for two where it was quick.
	want := "abhijnopl"
	for ended := range len(want) - 2 {
		g.open(want[ended : ended+1])
		asked := g.await(ended + 3)
		for _, letter := range asked {
			check.True(t, strings.Index(want, letter) < 2+2*(ended+1), "%s was fetched out of turn: %v", letter, asked)
		}
	}
}

func TestANewerHintReplacesTheOlder(t *testing.T) {
	g := gated(t, "abcdxyz")
	g.hint("client", "", "abcd")
	g.expect("ab")
	g.hint("other", "low", "z")
	g.hint("client", "", "xy")
	g.open("abcdxyz")
	g.AwaitIdle()
	g.expect("abxyz")
}

func TestReadsGoBeforeHints(t *testing.T) {
	g := gated(t, "abcrs")
	g.hint("client", "high", "abc")
	g.expect("ab")
	g.open("s")
	get(t, g.URL+"/s.tar").is(t, http.StatusOK, []byte("content")) // past the hints that fill the link

	var reading sync.WaitGroup
	for range 2 {
		reading.Go(func() {
			if reply, err := http.Get(g.URL + "/r.tar"); err == nil {
				_ = reply.Body.Close()
			}
		})
	}
	served.Await(t, "the reads", func() bool { return g.Metric("waiting_reads") == 2 })
	check.Equal(t, g.Metric(`pieces_total{from="store"}`), 2) // those two share a load
	g.open("ab")
	served.Await(t, "the loads under way", func() bool { return g.Metric("prefetched_bytes_total") == 14 && g.Metric("backlog") == 1 })
	g.expect("absr")
	g.open("r")
	reading.Wait()
	g.expect("absrc")
}

func TestTheQueueIsBounded(t *testing.T) {
	g := gated(t, "abc")
	post := func(client int) answer {
		return request(t, http.MethodPost, g.URL+"/hint", fmt.Sprintf(`{"client_id":"%d","anticipated_keys":["a.tar","b.tar","c.tar"]}`, client))
	}
	for client := range 1024 {
		post(client).says(t, http.StatusAccepted, "")
	}
	post(1024).says(t, http.StatusTooManyRequests, "the queue is full")
	post(7).says(t, http.StatusAccepted, "")
	g.open("abc")
	g.AwaitIdle()
	post(1024).says(t, http.StatusAccepted, "")
}
