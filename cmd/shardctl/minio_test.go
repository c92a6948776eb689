package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func TestBadSettingsAreNamed(t *testing.T) {
	s3server.Real(t)
	source := fixture.Random(1, 4, 10).Write(t)
	shardctl(t, "pack", source, "s3://datasets/d", "--shard-samples", "2")
	start(t, "read", "s3://missing/d").expectFailure(t, `bucket "missing" does not exist`)
	start(t, "pack", source, "s3://missing/d").expectFailure(t, `bucket "missing" does not exist`)
	start(t, "read", "s3://datasets/nothing").expectFailure(t, "s3://datasets/nothing", "no shards")
	start(t, "read", "s3://datasets/d/shard-{000000..000002}.tar").expectFailure(t, "shard-000002.tar: not found")
	start(t, "read", "s3://datasets/d", "--anonymous").expectFailure(t, "access denied")
	start(t, "read", "s3://datasets/d", "--endpoint", "http://127.0.0.1:1").expectFailure(t, "127.0.0.1:1", "connection refused")
	start(t, "read", "s3://datasets/d", "--index", t.TempDir()).expectFailure(t, "holds no manifest")
	start(t, "read", "s3://user:secret@datasets/d").expectFailure(t, "shardctl: an s3:// URL holds no credentials")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	start(t, "read", "s3://datasets/d").expectFailure(t, "wrong credentials")
	start(t, "ls", "s3://datasets/d/shard-000000.tar").expectFailure(t, "wrong credentials")
}

func TestRanksFetchOnlyTheirShare(t *testing.T) {
	_, proxy := s3server.Real(t)
	const samples = 3001
	files := fixture.Random(2, samples, 24<<10)
	for compression, worlds := range map[tarshard.Compression][]int{tarshard.None: {3, 6, 8}, tarshard.Zstd: {4, 5}} {
		source, size := files.Pack(t, "s3://datasets/"+string(compression), writer.Options{ShardSamples: 1000, Compression: compression})
		for _, world := range worlds {
			proxy.ShardBytes.Store(0)
			var ranks []*process
			for rank := range world {
				t.Setenv("RANK", fmt.Sprint(rank))
				t.Setenv("WORLD_SIZE", fmt.Sprint(world))
				ranks = append(ranks, start(t, "read", source, "--batch", "16", "--epochs", "2", "--cache", t.TempDir(), "--cache-size", "1GB", "--keys", "--json"))
			}
			seen, steps, later := map[string]int{}, map[int]bool{}, int64(0)
			for _, rank := range ranks {
				lines := rank.lines(t)
				steps[len(lines)], later = true, later+lines[len(lines)-1].Network
				for _, l := range lines {
					for _, key := range l.Keys {
						seen[key]++
					}
				}
			}
			check.Equal(t, []int{len(seen), slices.Min(slices.Collect(maps.Values(seen))), slices.Max(slices.Collect(maps.Values(seen))), len(steps)}, []int{samples, 2, 2, 1})
			fetched := float64(proxy.ShardBytes.Load()) / float64(size)
			check.True(t, fetched <= 1.1 && later < size/100, "%s, %d ranks: fetched %.3fx, and %d bytes in epoch 2", compression, world, fetched, later)
		}
	}
}

func TestJobsShareOneCache(t *testing.T) {
	_, proxy := s3server.Real(t)
	source, size := fixture.Random(3, 400, 60<<10).Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 150})
	proxy.Set(faultproxy.Link{Rate: 40e6})
	cache := t.TempDir()
	var jobs []*process
	for seed := range 3 {
		jobs = append(jobs, start(t, "read", source, "--seed", fmt.Sprint(seed), "--cache", cache, "--cache-size", "1GB", "--json"))
	}
	for _, job := range jobs {
		check.Equal(t, job.lines(t)[0].Samples, 400)
	}
	// A straggler that is raced on a busy machine may add a little.
	check.True(t, proxy.ShardBytes.Load() >= size && proxy.ShardBytes.Load() <= size*105/100, "fetched %d bytes of %d", proxy.ShardBytes.Load(), size)
}

func sizeUnder(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error { // files come and go
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return nil
	})
	return total
}

// await polls until a condition holds.
func await(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		check.True(t, time.Now().Before(deadline), "gave up waiting")
	}
}

func TestKilledProcessesLeaveTheCacheSound(t *testing.T) {
	_, proxy := s3server.Real(t)
	source, size := fixture.Random(4, 500, 60<<10).Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 150})
	want := digests(shardctl(t, "read", source, "--cache", "off", "--digest"))
	rng := rand.New(rand.NewPCG(1, 1))
	for _, limit := range []int64{size / 2, 2 * size} {
		proxy.Set(faultproxy.Link{Rate: 30e6})
		cache := t.TempDir()
		flags := []string{"--cache", cache, "--cache-size", fmt.Sprint(limit)}
		for round := range 5 {
			var victims []*process
			for seed := range 3 {
				victims = append(victims, start(t, append([]string{"read", source, "--epochs", "9999", "--seed", fmt.Sprint(3*round + seed)}, flags...)...))
			}
			moment := proxy.ShardBytes.Load() + rng.Int64N(size/12)
			await(t, func() bool { return proxy.ShardBytes.Load() > moment || sizeUnder(cache) >= size })
			for _, victim := range victims {
				time.Sleep(time.Duration(rng.IntN(10)) * time.Millisecond)
				check.NoError(t, victim.Process.Kill())
				check.ErrorContains(t, victim.Wait(), "killed")
			}
			check.True(t, sizeUnder(cache) <= limit, "the cache holds %d bytes of %d", sizeUnder(cache), limit)
		}
		proxy.Set(faultproxy.Link{})
		survivor := start(t, append([]string{"read", source, "--digest"}, flags...)...)
		check.Equal(t, digests(survivor.lines(t)), want)
		left, _ := filepath.Glob(filepath.Join(cache, "*", "[pl]*", "*"))
		check.True(t, len(left) == 0 && !strings.Contains(survivor.stderr.String(), "damaged"), "left behind: %v; %s", left, &survivor.stderr)
		// A kill may leave the count too high until a recount, which can be a minute away. Pruning does one at once.
		shardctl(t, "cache", "prune", "--cache", cache, "--cache-size", fmt.Sprint(4*size))
		shardctl(t, append([]string{"read", source}, flags...)...)
		check.True(t, sizeUnder(cache) > min(limit, size)*2/3 && sizeUnder(cache) <= limit, "the cache holds %d bytes of %d", sizeUnder(cache), limit)
	}
}

func TestAKilledSyncResumes(t *testing.T) {
	_, proxy := s3server.Real(t)
	source, size := fixture.Random(5, 300, 100<<10).Pack(t, "s3://datasets/d", writer.Options{})
	proxy.Set(faultproxy.Link{Rate: 20e6})
	args := []string{"sync", source, "--cache", t.TempDir(), "--cache-size", "1GB"}
	victim := start(t, args...)
	await(t, func() bool { return proxy.ShardBytes.Load() > size/2 })
	check.NoError(t, victim.Process.Kill())
	_ = victim.Wait() // it was killed
	proxy.Set(faultproxy.Link{})
	shardctl(t, args...)
	check.True(t, proxy.ShardBytes.Load() < size*135/100, "fetched %d bytes of %d", proxy.ShardBytes.Load(), size)
	args[0] = "read"
	before := proxy.ShardBytes.Load()
	shardctl(t, args...)
	check.Equal(t, proxy.ShardBytes.Load(), before)
}

func TestAStoppedPackResumesToTheSameBytes(t *testing.T) {
	server, proxy := s3server.Real(t)
	client, err := server.Client()
	bucket, openErr := s3.Open(t.Context(), "s3://datasets", s3.Options{})
	check.NoError(t, errors.Join(err, openErr))
	source, whole := fixture.Random(6, 200, 500<<10).Write(t), t.TempDir()
	shardctl(t, "pack", source, whole, "--shard-size", "10MB")
	shards, _ := filepath.Glob(filepath.Join(whole, "*.tar"))
	for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
		args := []string{"pack", source, "s3://datasets/" + signal.String(), "--shard-size", "10MB", "--json"}
		uploadsLeft := func() (count int) {
			for _, shard := range shards {
				for upload := range client.ListIncompleteUploads(t.Context(), s3server.Bucket, signal.String()+"/"+filepath.Base(shard), true) {
					check.NoError(t, upload.Err)
					count++
				}
			}
			return count
		}
		proxy.Set(faultproxy.Link{Latency: 200 * time.Millisecond})
		victim := start(t, args...)
		await(t, func() bool {
			_, err := client.StatObject(t.Context(), s3server.Bucket, signal.String()+"/shard-000000.tar", minio.StatObjectOptions{})
			return err == nil && uploadsLeft() > 0
		})
		check.NoError(t, victim.Process.Signal(signal))
		if signal == os.Interrupt {
			victim.expectFailure(t, "interrupted")
			check.Equal(t, uploadsLeft(), 0)
		}
		_ = victim.Wait() // for the killed one
		proxy.Set(faultproxy.Link{})
		start(t, "read", args[2]).expectFailure(t, "unfinished")
		start(t, "read", args[2]+"/shard-000000.tar").expectFailure(t, "unfinished")

		proxy.Uploaded.Store(0)
		reused, copied := shardctl(t, args...)[0].Reused, t.TempDir()
		check.True(t, reused > 0 && proxy.Uploaded.Load() < sizeUnder(whole)-int64(reused)*9e6, "reused %d shards, and sent %d bytes", reused, proxy.Uploaded.Load())
		check.Equal(t, uploadsLeft(), 0)
		shardctl(t, "sync", args[2], "--to", copied)
		files := fixture.Read(t, copied)
		files[".shardctl/shard.json"], err = (dataset.Place{Store: bucket, Dir: signal.String()}).Read(t.Context(), ".shardctl/shard.json", 1<<20) // a copy's names its source
		check.True(t, err == nil && maps.EqualFunc(files, fixture.Read(t, whole), bytes.Equal), "the resumed pack differs: %v", err)
	}
}

func TestCtrlCSavesTheState(t *testing.T) {
	_, proxy := s3server.Fake(t)
	source, _ := fixture.Random(7, 400, 10).Pack(t, "s3://datasets/d", writer.Options{})
	args := []string{"read", source, "--digest", "--batch", "4", "--cache", "off", "--state", filepath.Join(t.TempDir(), "state.json")}
	first := start(t, append(args, "--step-time", "1h")...)
	await(t, func() bool { return proxy.ShardBytes.Load() > 0 })
	time.Sleep(100 * time.Millisecond) // either side of the first batch is a fair moment
	check.NoError(t, first.Process.Signal(os.Interrupt))
	first.expectFailure(t, "interrupted")
	check.Equal(t, append(digests(parseLines(t, first.stdout.Bytes())), digests(shardctl(t, args...))...), digests(shardctl(t, args[:7]...)))
}
