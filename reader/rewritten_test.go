package reader

import (
	"bytes"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/writer"
)

func TestAWarmCacheDoesNotHideARewrittenShard(t *testing.T) {
	s3server.Fake(t)
	files := fixture.Random(1, 40, 30<<10)
	for _, dest := range []string{"s3://datasets/d", t.TempDir()} {
		source, size := files.Pack(t, dest, writer.Options{ShardSamples: 20, NoShuffle: true})
		opts := Options{CacheDir: t.TempDir(), Epochs: 1, SkipBad: true}
		readEpoch(t, open(t, source, opts), files)
		stores := dataset.Stores{Log: new(fixture.Log).Logger()}
		defer stores.Close()
		place, err := stores.Folder(t.Context(), source)
		check.NoError(t, err)
		const name = "shard-000001.tar"
		stored, err := place.Read(t.Context(), name, size)
		check.NoError(t, err)

		// The same bytes under a new version are read once more, and only once.
		check.NoError(t, place.Put(t.Context(), name, stored))
		for _, most := range []int64{size * 6 / 10, 0} {
			r := open(t, source, opts)
			readEpoch(t, r, files)
			check.True(t, r.Stats().NetworkBytes <= most+4096, "%d bytes were fetched", r.Stats().NetworkBytes)
		}

		rewritten := bytes.Clone(stored)
		rewritten[bytes.Index(stored, files["00039.bin"])]++
		check.NoError(t, place.Put(t.Context(), name, rewritten))
		for range 2 {
			check.ErrorContains(t, epochError(t, open(t, source, opts)), name, "changed since it was indexed", "shardctl index")
		}
		_, err = open(t, source, opts).Sync(t.Context(), SyncOptions{})
		check.ErrorContains(t, err, "changed since it was indexed")

		// Opening does not look at each shard of a large dataset.
		r := open(t, source, opts)
		for _, shard := range r.source.Datasets[0].Shards {
			shard.SeenVersion = ""
		}
		served.Await(t, "the check in the background", func() bool { err = epochError(t, r); return err != nil })
		check.ErrorContains(t, err, "changed since it was indexed")
	}
}
