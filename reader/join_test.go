package reader

import (
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// captions writes a sample for each key, in that order, and adds its fields to files.
func captions(t *testing.T, dest string, files fixture.Files, keys []string, fields ...string) string {
	w, err := writer.Create(t.Context(), dest, writer.Options{ShardSamples: 70})
	check.NoError(t, err)
	for _, key := range keys {
		sample := tarshard.Sample{Key: key}
		for _, field := range fields {
			files[key+"."+field] = []byte(field + " of " + key + " in " + dest)
			sample.Fields = append(sample.Fields, tarshard.Field{Name: field, Data: files[key+"."+field]})
		}
		check.NoError(t, w.Write(sample))
	}
	_, err = w.Close()
	check.NoError(t, err)
	return dest
}

func TestJoinedFieldsComeByKeyInAnyOrder(t *testing.T) {
	s3server.Fake(t)
	files, keys := fixture.Random(1, 200, 9000), keysUpTo(200)
	source, _ := files.Pack(t, "", writer.Options{ShardSamples: 45, NoShuffle: true})
	plain := readEpoch(t, open(t, source, Options{}), files)
	backwards := slices.Clone(keysUpTo(230))
	slices.Reverse(backwards)
	joins := []string{captions(t, "s3://datasets/aligned", files, keys, "txt", "emb"), captions(t, t.TempDir(), files, backwards, "txt", "cls")}

	cache := t.TempDir()
	for _, c := range []struct {
		opts   Options
		copies int
	}{{Options{CacheDir: cache, Fields: []string{"emb"}}, 1}, {Options{CacheDir: cache}, 1}, {Options{CacheDir: cache}, 0}, {Options{CacheDir: CacheOff, Memory: 1 << 20, BatchSize: 4}, 1}} {
		var log fixture.Log
		c.opts.Join, c.opts.Logger = joins, log.Logger()
		r, got := open(t, source, c.opts), []string{}
		for batch, err := range r.Epoch(t.Context()) {
			check.NoError(t, err)
			for _, sample := range batch.Samples {
				fields := map[string]bool{}
				for _, field := range sample.Fields {
					check.Equal(t, field.Data, files[sample.Key+"."+field.Name])
					fields[field.Name] = true
				}
				check.True(t, fields["emb"] && (c.opts.Fields != nil || len(sample.Fields) == 4), "%s has %v", sample.Key, slices.Collect(maps.Keys(fields)))
				got = append(got, sample.Key)
			}
		}
		check.Equal(t, got, keysOf(plain))
		check.Equal(t, []int{log.Count("WARN"), log.Count("written in their order")}, []int{0, c.copies})
	}

	state, err := open(t, source, Options{Join: joins[:1], CacheDir: cache}).State()
	check.NoError(t, err)
	check.NoError(t, open(t, source, Options{Join: joins[:1], CacheDir: cache}).Restore(state))
	check.ErrorContains(t, open(t, source, Options{Join: joins[1:], CacheDir: cache}).Restore(state), "joined")
	check.ErrorContains(t, open(t, source, Options{}).Restore(state), "joined")
}

func TestAReorderedCopyHoldsTheJSONThatIsFetchedForTokens(t *testing.T) {
	source, _ := named(200, "").Pack(t, "", writer.Options{})
	files, _ := documents(200)
	for _, key := range keysUpTo(200) {
		files[key+".json"] = []byte(`{"language":"en"}`)
	}
	other, _ := files.Pack(t, "", writer.Options{Seed: 1})
	var log fixture.Log
	opts := Options{Join: []string{other}, Fields: []string{"npy"}, CacheDir: t.TempDir(), Logger: log.Logger()}
	for _, opts.Decode = range []bool{false, true} { // which fetches json too, and so needs a copy of its own
		check.Equal(t, sortedKeys(readEpoch(t, open(t, source, opts), files)), keysUpTo(200))
	}
	check.Equal(t, log.Count("written in their order"), 2)
}

func TestKeysWithoutOneMatchAreFoundBeforeTheFirstBatch(t *testing.T) {
	files, keys := fixture.Random(2, 100, 50), keysUpTo(100)
	source, _ := files.Pack(t, "", writer.Options{})
	opts := Options{Join: []string{captions(t, t.TempDir(), files, slices.Concat(keys[2:], keys[2:3]), "txt")}, CacheDir: t.TempDir()}
	_, err := Open(t.Context(), source, opts)
	check.ErrorContains(t, err, "2 keys are missing there and 1 repeated", "Options.SkipBad")

	opts.DropKeys = keys[:3]
	check.Equal(t, sortedKeys(readEpoch(t, open(t, source, opts), files)), keys[3:])
	opts.DropKeys, opts.SkipBad, opts.BatchBudget = nil, true, map[string]float64{"bin.bytes": 900}
	r := open(t, source, opts)
	check.Equal(t, sortedKeys(readEpoch(t, r, files)), keys[3:])
	check.Equal(t, r.Stats().Skipped, 3)
}

func TestAReorderedCopyLiesInTheCache(t *testing.T) {
	keys := keysUpTo(200)
	source, _ := named(200, "").Pack(t, "", writer.Options{})
	files := fixture.Random(3, 200, 5000)
	other, _ := files.Pack(t, "", writer.Options{Seed: 1})
	maps.Copy(files, named(200, ""))
	opts := Options{Join: []string{other}, CacheDir: t.TempDir(), CacheSize: 500_000, Logger: slog.New(slog.DiscardHandler)}
	_, err := Open(t.Context(), source, opts)
	check.ErrorContains(t, err, "its copy in their order needs", "raise Options.CacheSize")

	opts.CacheSize = 1 << 30
	var ranks errgroup.Group
	var log fixture.Log
	for range 4 {
		ranks.Go(func() error {
			r, err := Open(t.Context(), source, Options{Join: opts.Join, CacheDir: opts.CacheDir, CacheSize: opts.CacheSize, Logger: log.Logger()})
			if err != nil {
				return err
			}
			return r.Close()
		})
	}
	check.NoError(t, ranks.Wait())
	check.Equal(t, log.Count("written in their order"), 1)
	copies, err := filepath.Glob(filepath.Join(opts.CacheDir, "*", "groups", "*", "j0"))
	check.NoError(t, err)
	fixture.FlipBit(t, copies[0], 100_000)
	opts.SkipBad = true
	damaged := open(t, source, opts)
	check.ErrorContains(t, epochError(t, damaged), "reordered copy", "run this again")
	check.NoError(t, damaged.Close())

	r := open(t, source, opts)
	cache, err := localcache.Open(opts.CacheDir, localcache.Options{})
	check.NoError(t, err)
	defer cache.Close()
	check.True(t, slices.ContainsFunc(cache.List(), func(u localcache.Usage) bool {
		return u.Source == other+" in the order of "+source && u.Bytes > 500_000 && u.InUse
	}), "the cache lists %v", cache.List())
	check.Equal(t, sortedKeys(readEpoch(t, r, files)), keys)
	check.NoError(t, r.Close())
	_, err = cache.Prune(0)
	check.NoError(t, err)
	check.Equal(t, len(fixture.Read(t, opts.CacheDir)), 1) // its count of bytes
}
