package publish_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/command/indexing"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// samples has one sample for each letter.
func samples(letters string) fixture.Files {
	files := fixture.Files{}
	for _, letter := range letters {
		files[string(letter)+".txt"] = []byte{byte(letter)}
	}
	return files
}

func keysIn(t *testing.T, source string) string {
	t.Helper()
	r, err := reader.Open(t.Context(), source, reader.Options{Logger: quiet, CacheDir: reader.CacheOff})
	check.NoError(t, err)
	defer r.Close()
	var keys []string
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		for _, sample := range batch.Samples {
			keys = append(keys, strings.Clone(sample.Key))
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, "")
}

func index(t *testing.T, location, out string) error {
	fetcher, err := fetch.New(fetch.Config{CacheDir: fetch.CacheOff, Log: quiet})
	check.NoError(t, err)
	defer fetcher.Close()
	source, err := dataset.Parse(t.Context(), fetcher.Stores(), location, out)
	check.NoError(t, err)
	_, err = indexing.Index(t.Context(), fetcher, source, nil, func(int64, int64) {})
	return err
}

func namesIn(t *testing.T, location string) (names []string) {
	for _, folder := range []string{"", ".shardctl", ".shardctl/index", ".shardctl/locks"} {
		files, _, err := placeAt(t, location).Files(t.Context(), folder, math.MaxInt)
		check.NoError(t, err)
		names = append(names, slices.Sorted(maps.Keys(files))...)
	}
	return names
}

// front stands before a server, and answers 403 to the requests that allows refuses.
func front(t *testing.T, server *s3server.Server, allows func(*http.Request) bool) s3.Options {
	target, err := url.Parse(server.URL)
	check.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusForbidden) }
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if allows(r) {
			proxy.ServeHTTP(w, r)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	t.Cleanup(listener.Close)
	return s3.Options{Endpoint: listener.URL}
}

func TestAnOverwriteThatFailsAtAnyRequestLeavesOneDataset(t *testing.T) {
	server, _ := s3server.Fake(t)
	source, opts := samples("xy").Write(t), writer.Options{ShardSamples: 1, Overwrite: true, Logger: quiet}
	want, _ := samples("xy").Pack(t, "", opts)
	seen := map[string]int{}
	for limit := int64(0); ; limit++ {
		dest, _ := samples("abc").Pack(t, fmt.Sprint("s3://datasets/", limit), opts)
		var writes atomic.Int64
		failing := opts
		failing.S3 = front(t, server, func(r *http.Request) bool {
			return r.Method == http.MethodGet || r.Method == http.MethodHead || writes.Add(1) <= limit
		})
		_, err := writer.Pack(t.Context(), source, dest, failing)
		keys := keysIn(t, dest)
		check.True(t, keys == "xy" || (keys == "abc" && err != nil), "after %d writes it holds %q: %v", limit, keys, err)
		seen[keys]++
		if keys == "xy" && limit%2 == 0 {
			check.NoError(t, index(t, dest, ""))
			check.Equal(t, keysIn(t, dest+"/shard-{000000..000001}.tar"), "xy")
		}
		_, err = writer.Pack(t.Context(), source, dest, opts)
		check.NoError(t, err)
		check.Equal(t, keysIn(t, dest+"/shard-{000000..000001}.tar"), "xy")
		check.Equal(t, namesIn(t, dest), namesIn(t, want))
		if writes.Load() <= limit {
			break
		}
	}
	check.True(t, seen["abc"] > 10 && seen["xy"] > 10, "the failures fell as %v", seen)
}

func TestAnOverwriteCopiesOnTheServerIfItCan(t *testing.T) {
	server, _ := s3server.Real(t)
	for _, canCopy := range []bool{true, false} {
		dest, _ := samples("abc").Pack(t, fmt.Sprint("s3://datasets/a b+", canCopy), writer.Options{ShardSamples: 1})
		var downloads atomic.Int64
		samples("xy").Pack(t, dest, writer.Options{ShardSamples: 1, Overwrite: true, S3: front(t, server, func(r *http.Request) bool {
			if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".new") {
				downloads.Add(1)
			}
			return canCopy || r.Header.Get("X-Amz-Copy-Source") == ""
		})})
		check.Equal(t, downloads.Load() == 0, canCopy)
		check.Equal(t, keysIn(t, dest+"/shard-{000000..000001}.tar"), "xy")
	}
}

// The writer is cut off just after it has checked its lock, and its request arrives once another has finished.
func TestALateCommitReplacesNothing(t *testing.T) {
	server, _ := s3server.Real(t)
	publish.PretendOtherMachine(t, 200*time.Millisecond)
	for _, late := range []string{"shard-000001.tar", "shard.json"} {
		dest, _ := samples("a").Pack(t, "s3://datasets/"+late+"-late", writer.Options{})
		var isCutOff atomic.Bool
		cut, mended, failed := make(chan struct{}), make(chan struct{}), make(chan error)
		link := front(t, server, func(r *http.Request) bool {
			if r.Method == http.MethodPost && r.URL.Query().Has("uploadId") && strings.HasSuffix(r.URL.Path, late) && !isCutOff.Swap(true) {
				close(cut)
			}
			if isCutOff.Load() {
				<-mended
			}
			return true
		})
		source := samples("x").Write(t)
		go func() {
			_, err := writer.Pack(t.Context(), source, dest, writer.Options{Append: true, Logger: quiet, S3: link})
			failed <- err
		}()
		<-cut
		source = samples("y").Write(t)
		var err error
		for err = publish.ErrLocked; errors.Is(err, publish.ErrLocked); { // a last heartbeat may be on its way
			_, err = writer.Pack(t.Context(), source, dest, writer.Options{Append: true, Logger: quiet})
		}
		close(mended)
		check.NoError(t, err)
		err = <-failed
		check.True(t, errors.Is(err, publish.ErrLockLost), "got %v", err)
		check.Equal(t, keysIn(t, dest), "ay")
	}
}

func TestIndexRefusesAnUnfinishedAppend(t *testing.T) {
	const letters = "bcdefghijklmnopqrstuvwxyz"
	opts := writer.Options{Append: true, ShardSamples: 1, Logger: quiet}
	dest, _ := samples("a").Pack(t, "", opts)
	source, stopping := samples(letters).Write(t), opts
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopping.Progress = func(done, total int64) {
		if done > total/2 {
			cancel()
		}
	}
	_, err := writer.Pack(ctx, source, dest, stopping)
	check.True(t, errors.Is(err, context.Canceled), "got %v", err)
	samples("a").Pack(t, dest, opts) // finds its work done, and must leave the other's receipts
	check.ErrorContains(t, index(t, dest, ""), "append to it is unfinished", "shard-000001.tar")
	check.ErrorContains(t, index(t, dest, t.TempDir()), "append to it is unfinished")
	_, err = writer.Pack(t.Context(), source, dest, opts)
	check.NoError(t, err)
	check.Equal(t, keysIn(t, dest), "a"+letters)

	// What a kill leaves just after the manifest is no unfinished append, and is deleted. Other people's files stay.
	check.NoError(t, os.WriteFile(filepath.Join(dest, ".notes.partial"), nil, 0o666))
	want := namesIn(t, dest)
	for _, name := range []string{".shardctl/shard-000001.tar.done", ".shard-000099.tar.partial", ".shardctl/.shard.json.AAAAAAAAAAAA.partial", ".shardctl/columns/.0.parquet.AAAAAAAAAAAA.partial"} {
		check.NoError(t, os.WriteFile(filepath.Join(dest, name), nil, 0o666))
	}
	check.NoError(t, index(t, dest, ""))
	check.Equal(t, namesIn(t, dest), want)
}

func TestAnAppendRefusesKeysThatAreThere(t *testing.T) {
	dest, _ := samples("abc").Pack(t, "", writer.Options{ShardSamples: 2})
	opts := writer.Options{Append: true, NoShuffle: true}
	samples("de").Pack(t, dest, opts)
	before := namesIn(t, dest)
	_, err := writer.Pack(t.Context(), samples("bef").Write(t), dest, opts)
	check.ErrorContains(t, err, `2 keys that this append adds, such as "b"`, "Options.DropKeys", "Options.RepeatKeys")
	check.Equal(t, namesIn(t, dest), before)

	sample := func(key string) tarshard.Sample {
		return tarshard.Sample{Key: key, Fields: []tarshard.Field{{Name: "txt"}}}
	}
	w, err := writer.Create(t.Context(), dest, opts)
	check.NoError(t, err)
	check.ErrorContains(t, w.Write(sample("e")), `already has the key "e"`)
	check.NoError(t, w.Write(sample("f")))
	result, err := w.Close()
	check.True(t, err == nil && result.Samples == 1, "%d samples: %v", result.Samples, err)

	opts.RepeatKeys = true
	result, err = writer.Pack(t.Context(), samples("bef").Write(t), dest, opts)
	check.True(t, err == nil && result.Samples == 3, "%d samples: %v", result.Samples, err)
}
