package reader

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/png"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/writer"
)

func pngOf(t *testing.T, picture image.Image) []byte {
	var file bytes.Buffer
	check.NoError(t, png.Encode(&file, picture))
	return file.Bytes()
}

// turnedPhotos have every EXIF orientation, and a mask each.
func turnedPhotos(t *testing.T, count int) fixture.Files {
	files := photoFiles(count)
	for i, key := range keysUpTo(count) {
		mask := image.NewGray(image.Rect(0, 0, 40+i%9, 30))
		for n := range mask.Pix {
			mask.Pix[n] = byte(n + i)
		}
		files[key+".jpg"], files[key+".png"] = pictures.WithOrientation(files[key+".jpg"], byte(1+i%8)), pngOf(t, mask)
	}
	return files
}

// oneEpoch also returns the warnings.
func oneEpoch(t *testing.T, source string, opts Options) (batches []map[string]string, stats Stats, warnings int) {
	log := &fixture.Log{}
	opts.Epochs, opts.Logger = 1, log.Logger()
	r := open(t, source, opts)
	batches = tensorsOf(t, r)
	check.NoError(t, r.Close())
	return batches, r.Stats(), log.Count("level=WARN")
}

// spoilPhotos changes a byte of each photo, in every file under a folder that has one, and counts them.
func spoilPhotos(t *testing.T, dir string, files fixture.Files) (count int) {
	for name, content := range fixture.Read(t, dir) {
		for field, photo := range files {
			if at := bytes.Index(content, photo); at >= 0 && strings.HasSuffix(field, ".jpg") {
				fixture.FlipBit(t, filepath.Join(dir, name), at+len(photo)/2)
				count++
			}
		}
	}
	return count
}

// A photo that was read would fail its checksum here.
func TestKeptPicturesAreNotReadFromTheShards(t *testing.T) {
	s3server.Fake(t)
	files := turnedPhotos(t, 24)
	views := []View{{Name: "plain", Steps: []string{"ignore-exif,resize=20,random-crop=12"}}}
	for _, dest := range []string{"", "s3://datasets/d"} {
		for _, opts := range []Options{{Mask: "png", Geometry: true}, {Views: views}, {Fields: []string{"jpg"}}} {
			source, _ := files.Pack(t, dest, writer.Options{ShardSamples: 10, Overwrite: true})
			opts.BatchSize, opts.Image = 8, keptSteps
			t.Setenv("SHARDCTL_CACHE", t.TempDir()) // which, unlike CacheDir, takes no local shards
			want, _, _ := oneEpoch(t, source, opts)
			opts.CacheDecoded = true
			oneEpoch(t, source, opts)
			holder := map[bool]string{true: source, false: os.Getenv("SHARDCTL_CACHE")}[dest == ""]
			check.Equal(t, spoilPhotos(t, holder, files), 24)
			got, stats, warnings := oneEpoch(t, source, opts)
			check.Equal(t, got, want)
			check.Equal(t, []int64{stats.DecodedHits, int64(warnings)}, []int64{24 * int64(1+len(opts.Views)), 0})
		}
	}
}

func TestWhateverNeedsAKeptPicturesBytesGetsThem(t *testing.T) {
	files := turnedPhotos(t, 24)
	source, _ := files.Pack(t, "", writer.Options{})
	cache := t.TempDir()
	for _, fields := range [][]string{{"jpg"}, {"png"}} {
		oneEpoch(t, source, Options{Image: keptSteps, Fields: fields, CacheDecoded: true, CacheDir: cache})
	}
	length := func(data []byte, _ *rand.Rand) (int64, error) { return int64(len(data)), nil }
	whole := func(sample Sample, _ *rand.Rand) (int64, error) {
		data, _ := sample.Field("jpg")
		return int64(len(data)), nil
	}
	few := func(class int64, _ *rand.Rand) (bool, error) { return class == 3, nil }
	for _, opts := range []Options{
		{Stages: []Stage{Map("jpg", "length", length)}},
		{Stages: []Stage{Map("", "length", whole)}},
		{Stages: []Stage{Filter("cls", few)}}, // most batches are then padded with a stand-in
		{Views: []View{{Name: "uncached", Steps: []string{"random-resized-crop=9"}}}},
		{Decoders: map[string]func([]byte) (any, error){"png": func(data []byte) (any, error) { return int64(len(data)), nil }}, Stages: []Stage{Map("png", "length", length)}},
	} {
		opts.BatchSize, opts.Image = 4, keptSteps
		want, _, _ := oneEpoch(t, source, opts)
		opts.CacheDecoded, opts.CacheDir = true, cache
		got, stats, _ := oneEpoch(t, source, opts)
		check.Equal(t, got, want)
		check.Equal(t, stats.DecodedHits, 24)
	}
	// The png has an entry too, but is not the picture here.
	for _, sample := range firstBatch(t, source, Options{Image: keptSteps, CacheDecoded: true, CacheDir: cache}).Valid() {
		data, _ := sample.Field("png")
		check.Equal(t, data, files[sample.Key+".png"])
	}
}

func TestAnOmittedPictureThatCannotBeReadIsNotSkippedAsBad(t *testing.T) {
	source, _ := photoFiles(4).Pack(t, "", writer.Options{})
	cache := t.TempDir()
	t.Setenv("SHARDCTL_CACHE", cache)
	opts := Options{Image: keptSteps, Fields: []string{"jpg"}, CacheDecoded: true, SkipBad: true}
	oneEpoch(t, source, opts)
	paths, _ := keptEntries(t, cache)
	fixture.FlipBit(t, paths[0], 100)
	r := open(t, source, opts)
	check.NoError(t, os.Remove(filepath.Join(source, "shard-000000.tar")))
	check.ErrorContains(t, epochError(t, r), "shard-000000.tar")
	check.Equal(t, r.Stats().Skipped, 0)
}

// Version 1 of the decoded cache also named a picture's entry by a hash of its bytes, and kept only the pixels.
func TestThePictureEntriesOfTheFirstReleaseAreConverted(t *testing.T) {
	files := fixture.Files{"a.png": pngOf(t, pictures.Draw(1, 4, 3)), "b.png": pngOf(t, pictures.Draw(2, 2, 5))}
	source, _ := files.Pack(t, "", writer.Options{NoShuffle: true})
	opts := Options{Image: "center-crop=2,flip", CacheDecoded: true, CacheDir: t.TempDir()}
	want, _, _ := oneEpoch(t, source, opts)
	current := fixture.Read(t, opts.CacheDir)
	paths, _ := keptEntries(t, opts.CacheDir)
	var listing []byte
	for n, name := range slices.Sorted(maps.Keys(files)) {
		entry, err := os.ReadFile(paths[n])
		check.NoError(t, err)
		listing = fmt.Appendf(listing, "%s %x\n", filepath.Base(paths[n]), entry[:len(entry)-4]) // the checksum covers the libraries' versions
		var chunk, sample int
		_, err = fmt.Sscanf(filepath.Base(paths[n]), "p%d-%1x", &chunk, &sample)
		check.NoError(t, err)
		group, pixels := filepath.Dir(paths[n]), entry[:2*2*3]
		old := fmt.Sprintf("s%d-%x%x", chunk, sample, xxh3.Hash128Seed(files[name], xxh3.HashStringSeed("", 0)).Bytes())
		sum := crc32.Checksum(append([]byte(filepath.Base(group)+old), pixels...), crc32.MakeTable(crc32.Castagnoli))
		check.NoError(t, os.WriteFile(filepath.Join(group, old), binary.LittleEndian.AppendUint32(pixels, sum), 0o600))
		check.NoError(t, os.Remove(paths[n]))
	}
	check.Golden(t, "cache/decoded-pictures-v1.txt", listing)

	got, stats, warnings := oneEpoch(t, source, opts)
	check.Equal(t, got, want)
	check.Equal(t, []int64{stats.DecodedHits, int64(warnings)}, []int64{2, 0})
	converted := fixture.Read(t, opts.CacheDir)
	isCounter := func(name string, _ []byte) bool { return filepath.Base(name) == "ledger" }
	maps.DeleteFunc(current, isCounter)
	maps.DeleteFunc(converted, isCounter)
	check.Equal(t, converted, current)
}
