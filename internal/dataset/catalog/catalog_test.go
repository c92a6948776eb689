package catalog

import (
	"bytes"
	"os"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func stored(t testing.TB) (manifestFile []byte, shard Shard, index []byte) {
	manifestFile, err := os.ReadFile(check.Root("testdata/v1/gzip/" + ManifestName(PackedSet)))
	check.NoError(t, err)
	manifest, err := ParseManifest(manifestFile)
	check.NoError(t, err)
	index, err = os.ReadFile(check.Root("testdata/v1/gzip/" + manifest.Shards[0].IndexName()))
	check.NoError(t, err)
	return manifestFile, manifest.Shards[0], index
}

func TestNoFlippedBitGoesUnnoticed(t *testing.T) {
	manifest, shard, index := stored(t)
	check.NoError(t, shard.CheckIndex(index))
	for i := range len(index) {
		index[i] ^= 4
		check.True(t, shard.CheckIndex(index) != nil, "byte %d of the index", i)
		index[i] ^= 4
	}
	for i := range len(manifest) - 1 {
		manifest[i] ^= 4
		_, err := ParseManifest(manifest)
		check.True(t, err != nil, "byte %d of the manifest", i)
		manifest[i] ^= 4
	}
}

func TestBadManifests(t *testing.T) {
	_, err := ParseManifest([]byte(`{"format":2,"shards":{}}`))
	check.ErrorContains(t, err, "upgrade shardctl")
	_, shard, _ := stored(t)
	escaping, endless := shard, shard
	escaping.Name, endless.Samples = "../x.tar", 1<<40
	for want, shards := range map[string][]Shard{"plain file name": {escaping}, "out of range": {endless}, "listed twice": {shard, shard}} {
		data, err := (&Manifest{Shards: shards}).Encode()
		check.NoError(t, err)
		_, err = ParseManifest(data)
		check.ErrorContains(t, err, want)
	}
}

func TestSetOf(t *testing.T) {
	for name, want := range map[string]string{"shard-000012.tar.gz": "shard", "d/00000.tar": "_", "cc12m-train-0003-of-1024.TAR": "cc12m-train", "val_7.tgz": "val", "sample.tar": "sample"} {
		check.Equal(t, SetOf(name), want)
	}
}

// The fuzz targets mend the checksums, or nothing would get past them.

func FuzzManifest(f *testing.F) {
	manifest, _, _ := stored(f)
	f.Add(manifest[:bytes.LastIndex(manifest, []byte(`,"crc32c"`))])
	f.Fuzz(func(t *testing.T, body []byte) {
		manifest, err := ParseManifest(append(bytes.Clone(body), ending(body)...))
		for i := 0; err == nil && i < len(manifest.Shards); i++ {
			shard := manifest.Shards[i]
			check.Equal(t, int64(shard.Chunks()-1)*shard.ChunkSamples+int64(shard.SamplesIn(shard.Chunks()-1)), shard.Samples)
		}
	})
}

func FuzzIndex(f *testing.F) {
	_, _, index := stored(f)
	f.Add(index)
	f.Fuzz(func(t *testing.T, index []byte) {
		shard, err := Describe("s.tar", index)
		if err != nil {
			return
		}
		chunks, _ := shard.ParseHead(index[:shard.HeadSize()])
		for i, chunk := range chunks {
			data := index[chunk.TableOffset:][:chunk.TableSize]
			chunk.TableCRC = Checksum(0, data)
			table, err := chunk.ParseTable(data, shard.SamplesIn(i))
			for n := 0; err == nil && n < table.Len(); n++ {
				for _, member := range table.Sample(n).Members {
					check.True(t, member.Offset >= 0 && member.Size >= 0 && member.Offset+member.Size <= chunk.TarSize, "a member lies outside its chunk")
				}
			}
		}
	})
}
