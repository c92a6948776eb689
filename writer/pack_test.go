package writer_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func TestMain(m *testing.M) { check.Main(m) }

func readBack(t *testing.T, source string) (fixture.Files, error) {
	r, err := reader.Open(t.Context(), source, reader.Options{Logger: new(fixture.Log).Logger()})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	files := fixture.Files{}
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		for _, sample := range batch.Samples {
			for _, field := range sample.Fields {
				check.True(t, files[sample.Key+"."+field.Name] == nil, "%s comes twice", sample.Key)
				files[sample.Key+"."+field.Name] = append([]byte{}, field.Data...)
			}
		}
	}
	return files, nil
}

func expectContent(t *testing.T, source string, want fixture.Files) {
	t.Helper()
	got, err := readBack(t, source)
	check.NoError(t, err)
	check.Equal(t, got, want)
}

func named(names ...string) fixture.Files {
	files := fixture.Files{}
	for _, name := range names {
		files[name] = []byte(name)
	}
	return files
}

func pack(t *testing.T, source, dest string, opts writer.Options) (writer.Result, error) {
	opts.Logger = new(fixture.Log).Logger()
	return writer.Pack(t.Context(), source, dest, opts)
}

// The datasets under testdata/v1 were written by release 6788645.
func TestStoredDatasetsStayReadable(t *testing.T) {
	files, want := fixture.Files{}, fixture.Files{}
	for i := range 24 {
		key := fmt.Sprintf("%s/%d", []string{"größe", strings.Repeat("long", 30)}[i%2], i)
		files[key+".txt"] = []byte(strings.Repeat(fmt.Sprint(i), i))
		want[key+".txt"], want[key+".cls"] = files[key+".txt"], fmt.Append(nil, i%2)
	}
	for _, compression := range []tarshard.Compression{tarshard.None, tarshard.Gzip, tarshard.Zstd} {
		packed, _ := files.Pack(t, "", writer.Options{ShardSamples: 14, Classes: true, Compression: compression})
		// A newer compressor may give other bytes, but the plain format may not change.
		if compression == tarshard.None {
			for name, data := range fixture.Read(t, packed) {
				switch {
				case strings.HasSuffix(name, ".parquet"): // columns came later, and have a golden file of their own
				case strings.HasSuffix(name, ".json"): // it has gained a member, which other releases pass over
					check.Golden(t, "v1/manifest-with-keys.json", data)
				default:
					check.Golden(t, "v1/"+string(compression)+"/"+name, data)
				}
			}
		}
		expectContent(t, check.Root("testdata/v1/"+string(compression)), want)
	}
}

func TestShardSizeCountsTheTar(t *testing.T) {
	files := fixture.Random(1, 300, 700)
	files["large.bin"] = make([]byte, 50_000)
	packed, _ := files.Pack(t, "", writer.Options{ShardSize: 30_000})
	var short, long int
	for name, data := range fixture.Read(t, packed) {
		if strings.HasSuffix(name, ".tar") && len(data) < 26_000 {
			short++
		} else if len(data) > 30_000 {
			long++
		}
	}
	check.True(t, short <= 2 && long == 1, "%d shards are short and %d too long", short, long)
	expectContent(t, packed, files)
}

func TestNamesBecomeKeysAndFields(t *testing.T) {
	for _, test := range []struct {
		rule  writer.Stem
		names map[string]string
	}{
		{"", map[string]string{"IMG_1_jpg.rf.3fa9.jpg": "IMG_1_jpg_rf_3fa9.jpg", "IMG_1_jpg.rf.3fa9.txt": "IMG_1_jpg_rf_3fa9.txt", "x.rf.fa9.jpg": "x_rf_fa9.jpg", "x.rf.fa9.txt": "x_rf_fa9.txt"}},
		{"", map[string]string{"Shot at 10.11.02.jpg": "Shot at 10_11_02.jpg", "Shot at 10.15.40.jpg": "Shot at 10_15_40.jpg"}},
		{"", map[string]string{"cat.0.jpg": "cat_0.jpg", "cat.1.jpg": "cat_1.jpg", "dog.0.jpg": "dog_0.jpg", "dog.1.jpg": "dog_1.jpg"}},
		{"", map[string]string{"7.JPEG": "7.jpg", "7.seg.png": "7.seg.png", "v1.0/é.txt.gz": "v1.0/é.txt.gz", "a.jpg": "a.jpg", "a.old.jpg": "a_old.jpg"}},
		{"", map[string]string{"1.left.JPEG": "1.left.jpg", "1.right.jpg": "1.right.jpg", "2.left.JPEG": "2.left.jpg", "2.right.jpg": "2.right.jpg"}},
		{writer.FirstDot, map[string]string{"7.0.jpg": "7.0.jpg", "7.1.jpg": "7.1.jpg"}},
		{writer.LastDot, map[string]string{"7.jpg": "7.jpg", "7.seg.png": "7_seg.png"}},
	} {
		want := fixture.Files{}
		for name, packed := range test.names {
			want[packed] = []byte(name)
		}
		packed, _ := named(slices.Collect(maps.Keys(test.names))...).Pack(t, "", writer.Options{Stem: test.rule})
		expectContent(t, packed, want)
	}
}

func TestClutterIsCountedAndLinksAreFollowed(t *testing.T) {
	source := named("d/a.txt", ".DS_Store", "d/._a.txt", "Thumbs.db", "__MACOSX/a.txt", ".git/x.txt", "LICENSE").Write(t)
	check.NoError(t, errors.Join(os.Symlink("d", filepath.Join(source, "link")), os.Symlink("..", filepath.Join(source, "d/loop"))))
	for range 2 { // the second time, the destination is there to be mistaken for input
		result, err := pack(t, source, filepath.Join(source, "out"), writer.Options{Overwrite: true})
		check.True(t, err == nil && result.LeftOut == 7, "%+v, %v", result, err)
		expectContent(t, filepath.Join(source, "out"), fixture.Files{"d/a.txt": []byte("d/a.txt"), "link/a.txt": []byte("d/a.txt")})
	}
}

func TestBadSourcesWriteNothing(t *testing.T) {
	for want, files := range map[string]fixture.Files{
		"the source is empty": named(".hidden"), "repeated field jpg": named("a.jpg", "a.jpeg"),
		"both get the key": named("a.1.jpg", "a_1.txt"), "not like __x__": named("__x__/a.jpg"),
	} {
		dest := t.TempDir()
		_, err := pack(t, files.Write(t), dest, writer.Options{})
		check.ErrorContains(t, err, want)
		check.Equal(t, len(fixture.Read(t, dest)), 0)
	}
}

func TestAFileThatChangesIsAnError(t *testing.T) {
	source := fixture.Random(2, 4, 100).Write(t)
	_, err := pack(t, source, t.TempDir(), writer.Options{ShardSamples: 1, NoShuffle: true, Progress: func(int64, int64) {
		check.NoError(t, os.WriteFile(filepath.Join(source, "00003.bin"), nil, 0o666))
	}})
	check.ErrorContains(t, err, "00003.bin changed")
}

func TestDestinations(t *testing.T) {
	first, second := named("a.txt", "b.txt", "c.txt"), named("d.txt")
	dest := named("notes.md").Write(t)
	_, err := pack(t, first.Write(t), dest, writer.Options{})
	check.ErrorContains(t, err, "notes.md", "Options.Overwrite")
	first.Pack(t, dest, writer.Options{ShardSamples: 1, Overwrite: true})
	first.Pack(t, dest, writer.Options{ShardSamples: 1}) // the same again
	_, err = pack(t, named("a.txt", "b.txt", "x.txt").Write(t), dest, writer.Options{ShardSamples: 1})
	check.ErrorContains(t, err, "already holds a dataset")

	for range 2 {
		second.Pack(t, dest, writer.Options{Append: true, Compression: tarshard.Zstd})
		expectContent(t, dest, named("a.txt", "b.txt", "c.txt", "d.txt"))
	}
	second.Pack(t, dest, writer.Options{Overwrite: true})
	fresh, _ := second.Pack(t, named("notes.md").Write(t), writer.Options{Overwrite: true})
	check.Equal(t, fixture.Read(t, dest), fixture.Read(t, fresh))
}

func TestAStoppedPackIsNeverReadAndResumes(t *testing.T) {
	old, files := named("old.txt"), fixture.Random(3, 60, 1000)
	source := files.Write(t)
	for _, opts := range []writer.Options{{ShardSamples: 2}, {ShardSamples: 2, Overwrite: true}, {ShardSamples: 2, Append: true}} {
		dest, whole := t.TempDir(), t.TempDir()
		if opts.Append || opts.Overwrite {
			old.Pack(t, dest, writer.Options{})
			old.Pack(t, whole, writer.Options{})
		}
		ctx, cancel := context.WithCancel(t.Context())
		stopping := opts
		stopping.Progress = func(done, total int64) {
			if done > total/2 {
				cancel()
			}
		}
		_, err := writer.Pack(ctx, source, dest, stopping)
		check.True(t, errors.Is(err, context.Canceled), "got %v", err)
		if opts.Append || opts.Overwrite {
			expectContent(t, dest, old)
		} else {
			_, err = readBack(t, dest)
			check.ErrorContains(t, err, "unfinished")
			_, err = pack(t, old.Write(t), dest, writer.Options{})
			check.ErrorContains(t, err, "unfinished pack of other files")
		}
		written, _ := filepath.Glob(filepath.Join(dest, "*.tar*"))
		result, err := pack(t, source, dest, opts)
		check.True(t, err == nil && result.Reused >= max(5, len(written)-1), "%d shards were there: %+v, %v", len(written), result, err)

		files.Pack(t, whole, opts)
		check.Equal(t, fixture.Read(t, dest), fixture.Read(t, whole))
	}
}

func TestWriterMatchesPack(t *testing.T) {
	files := fixture.Random(4, 100, 100<<10) // past what is held back
	dest, _ := named("old.txt").Pack(t, "", writer.Options{})
	write := func(opts writer.Options, count int) *writer.Writer {
		w, err := writer.Create(t.Context(), dest, opts)
		check.NoError(t, err)
		for i := range count {
			key := fmt.Sprintf("%05d", i)
			sample := tarshard.Sample{Key: key, Fields: []tarshard.Field{{Name: "bin", Data: slices.Clone(files[key+".bin"])}, {Name: "cls", Data: files[key+".cls"]}}}
			check.NoError(t, w.Write(sample))
			clear(sample.Fields[0].Data)
			check.ErrorContains(t, w.Write(sample), "the same key")
		}
		return w
	}
	_, err := writer.Create(t.Context(), dest, writer.Options{})
	check.ErrorContains(t, err, "already holds")
	before := fixture.Read(t, dest)
	for _, opts := range []writer.Options{{Overwrite: true, ShardSamples: 10}, {Append: true, ShardSamples: 10}} {
		write(opts, 100).Abort()
		check.Equal(t, fixture.Read(t, dest), before)
	}

	result, err := write(writer.Options{Overwrite: true, ShardSamples: 40}, 100).Close()
	check.True(t, err == nil && result.Samples == 100 && result.Shards == 3, "%+v, %v", result, err)
	expectContent(t, dest, files)
	packed, _ := files.Pack(t, "", writer.Options{ShardSamples: 40, NoShuffle: true})
	written, want := fixture.Read(t, dest), fixture.Read(t, packed)
	check.True(t, len(written) == len(want) && slices.Equal(written["shard-000002.tar"], want["shard-000002.tar"]), "the files differ: %v", slices.Sorted(maps.Keys(written)))
}
