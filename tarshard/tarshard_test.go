package tarshard

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

var allCompressions = []Compression{None, Gzip, Zstd}

// textSamples compress well and refer back across chunk boundaries, which is what restart points must survive.
func textSamples(count, size int) []Sample {
	rng := rand.New(rand.NewPCG(1, 2))
	samples := make([]Sample, count)
	for i := range samples {
		var text []byte
		for want := rng.IntN(2 * size); len(text) < want; {
			text = fmt.Appendf(text, "word%d ", rng.IntN(5000))
		}
		samples[i] = Sample{Key: fmt.Sprintf("d/%05d", i), Fields: []Field{{"cls", []byte{'0' + byte(i%10)}}, {"txt", append([]byte{}, text...)}}}
	}
	return samples
}

func write(t testing.TB, opts WriterOptions, samples []Sample) (shard, index []byte) {
	t.Helper()
	var out bytes.Buffer
	w, err := NewWriter(&out, opts)
	check.NoError(t, err)
	for _, sample := range samples {
		check.NoError(t, w.Write(sample))
	}
	check.NoError(t, w.Close())
	return out.Bytes(), w.Index()
}

func scan(shard []byte) (samples []Sample, err error) {
	scanner, err := NewScanner(bytes.NewReader(shard))
	if err != nil {
		return nil, err
	}
	defer scanner.Close()
	for {
		sample, err := scanner.Next()
		if errors.Is(err, io.EOF) {
			return samples, nil
		}
		if err != nil {
			return samples, err
		}
		sample.Fields = slices.Clone(sample.Fields)
		for i := range sample.Fields {
			sample.Fields[i].Data = append([]byte{}, sample.Fields[i].Data...)
		}
		samples = append(samples, sample)
	}
}

// readByIndex reads each chunk from its own bytes alone, as a reader does.
func readByIndex(t *testing.T, shard, index []byte) (samples []Sample, chunks int) {
	t.Helper()
	entry, err := catalog.Describe("s.tar", index)
	check.NoError(t, err)
	check.Equal(t, entry.Size, int64(len(shard)))
	covered := int64(0)
	check.NoError(t, entry.Tables(index, func(chunk catalog.Chunk, table *catalog.Table) error {
		check.True(t, chunk.Offset <= covered, "no checksum covers bytes %d to %d", covered, chunk.Offset)
		covered = chunk.Offset + chunk.Size
		data := shard[chunk.Offset:covered]
		check.Equal(t, catalog.Checksum(0, data), chunk.CRC)
		if entry.Compression != catalog.None {
			stored := data
			data = make([]byte, chunk.TarSize)
			check.NoError(t, catalog.Inflate(entry.Compression, table.Restart, stored, data))
		}
		for _, listed := range table.Samples() {
			sample := Sample{Key: listed.Key}
			for _, member := range listed.Members {
				content := data[member.Offset:][:member.Size]
				check.Equal(t, catalog.Checksum(0, content), member.CRC)
				sample.Fields = append(sample.Fields, Field{member.Field, content})
			}
			samples = append(samples, sample)
		}
		return nil
	}))
	check.Equal(t, covered, entry.Size)
	return samples, entry.Chunks()
}

func foreignTar(t testing.TB, format tar.Format, names ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range names {
		header := &tar.Header{Name: name, Size: int64(len(name)), Format: format}
		switch {
		case strings.HasSuffix(name, "/"):
			header.Typeflag, header.Size = tar.TypeDir, 0
		case strings.HasPrefix(name, "link"):
			header.Typeflag, header.Size, header.Linkname = tar.TypeLink, 0, "a.jpg"
		}
		check.NoError(t, w.WriteHeader(header))
		_, err := w.Write([]byte(name)[:header.Size])
		check.NoError(t, err)
	}
	check.NoError(t, w.Close())
	return out.Bytes()
}

func gzipped(t testing.TB, level int, data []byte) []byte {
	var out bytes.Buffer
	w, err := gzip.NewWriterLevel(&out, level)
	check.NoError(t, err)
	w.Name = "shard.tar"
	_, err = w.Write(data)
	check.NoError(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func TestWrittenShardsReadBackByScanAndByIndex(t *testing.T) {
	samples := textSamples(300, 6000)
	samples[7].Key = "größe/" + strings.Repeat("long", 60)
	for _, compression := range allCompressions {
		shard, index := write(t, WriterOptions{Compression: compression, ChunkSamples: 70}, samples)
		scanned, err := scan(shard)
		check.NoError(t, err)
		indexed, chunks := readByIndex(t, shard, index)
		check.True(t, reflect.DeepEqual(scanned, samples) && reflect.DeepEqual(indexed, samples), "%s: samples differ", compression)
		check.Equal(t, chunks, 5)

		cores := runtime.GOMAXPROCS(1)
		again, _ := write(t, WriterOptions{Compression: compression, ChunkSamples: 70}, samples)
		runtime.GOMAXPROCS(cores)
		check.True(t, bytes.Equal(shard, again), "%s: the bytes depend on the number of cores", compression)
	}
}

func TestGzipShardIsOneMember(t *testing.T) {
	samples := textSamples(300, 6000)
	plain, _ := write(t, WriterOptions{}, samples)
	compressed, _ := write(t, WriterOptions{Compression: Gzip}, samples)
	r, err := gzip.NewReader(bytes.NewReader(compressed))
	check.NoError(t, err)
	r.Multistream(false)
	first, err := io.ReadAll(r)
	check.NoError(t, err)
	check.True(t, bytes.Equal(first, plain), "the first member holds %d of %d bytes", len(first), len(plain))
}

func TestFieldSizeIsExact(t *testing.T) {
	for _, key := range []string{"a", "é", strings.Repeat("x", 96), strings.Repeat("x", 97), strings.Repeat("d/", 70) + "x", strings.Repeat("y", 700)} {
		shard, _ := write(t, WriterOptions{}, []Sample{{key, []Field{{"bin", make([]byte, 513)}}}})
		check.Equal(t, FieldSize(key, "bin", 513)+TrailerSize, int64(len(shard)))
	}
}

func TestWriterRefusesWhatWouldNotReadBack(t *testing.T) {
	w, err := NewWriter(io.Discard, WriterOptions{})
	check.NoError(t, err)
	check.NoError(t, w.Write(Sample{"first", []Field{{Name: "txt"}}}))
	for want, samples := range map[string][]Sample{
		"would not read back": {{"a.b", []Field{{Name: "txt"}}}, {"a", []Field{{Name: "TXT"}}}, {"", []Field{{Name: "txt"}}}, {"__m__/a", []Field{{Name: "txt"}}}, {"a", []Field{{Name: "x/y"}}}},
		"no fields":           {{Key: "a"}},
		"repeated field txt":  {{"a", []Field{{Name: "txt"}, {Name: "txt"}}}},
		"the same key":        {{"first", []Field{{Name: "cls"}}}},
		"longer than":         {{strings.Repeat("k", 5000), []Field{{Name: "cls"}}}},
	} {
		for _, sample := range samples {
			check.ErrorContains(t, w.Write(sample), want)
		}
	}
	check.NoError(t, w.Close())
}

func TestGrouping(t *testing.T) {
	long := strings.Repeat("n", 120)
	for _, format := range []tar.Format{tar.FormatUSTAR, tar.FormatGNU, tar.FormatPAX} {
		names := []string{"d/", "README", "__meta__/x.json", "d/._a.jpg", "d/a.jpg", "d/._a.cls", "link.jpg", "d/a.cls", "22.0/1.1.PNG", "d/a.txt"}
		want := "d/a: jpg cls;22.0/1: 1.png;d/a: txt;"
		if format != tar.FormatUSTAR {
			names, want = append(names, long+".bin"), want+long+": bin;"
		}
		shard := foreignTar(t, format, names...)
		samples, err := scan(shard)
		check.NoError(t, err)
		got := ""
		for _, sample := range samples {
			got += sample.Key + ":"
			for _, field := range sample.Fields {
				got += " " + field.Name
			}
			got += ";"
		}
		check.Equal(t, got, want)

		index, links, err := BuildIndex(bytes.NewReader(shard))
		check.NoError(t, err)
		check.Equal(t, links, 1)
		indexed, _ := readByIndex(t, shard, index)
		check.Equal(t, indexed, samples)
	}
}

func TestNamesSplitAsWebdatasetsPatternsDo(t *testing.T) {
	split, metadata := regexp.MustCompile(`^((?:.*/|)[^.]+)[.]([^/]*)$`), regexp.MustCompile(`^__[^/]*__($|/)`)
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", ".", "/", "__", "b.c"}), 0, 7).Draw(t, "parts"), "")
		want := split.FindStringSubmatch(name)
		if metadata.MatchString(name) || strings.HasPrefix(name[strings.LastIndex(name, "/")+1:], "._") {
			want = nil
		}
		if key, ending, ok := splitName(name); ok != (want != nil) || (ok && (key != want[1] || ending != want[2])) {
			t.Fatalf("%q: got %q %q %v, want %q", name, key, ending, ok, want)
		}
	})
}

func TestACutAnywhereIsAnError(t *testing.T) {
	samples := textSamples(3, 300)
	samples[1].Key = "é" + strings.Repeat("x", 700) // extra headers, which a cut can follow
	for _, compression := range allCompressions {
		shard, _ := write(t, WriterOptions{Compression: compression}, samples)
		step := map[bool]int{true: 64, false: 7}[compression == None]
		for cut := len(shard) - step; cut >= 0; cut -= step {
			got, err := scan(shard[:cut])
			check.True(t, errors.Is(err, ErrTruncated), "%s cut at %d of %d: %v", compression, cut, len(shard), err)
			check.True(t, len(got) < len(samples) && (got == nil || reflect.DeepEqual(got, samples[:len(got)])), "%s cut at %d: a partial sample came out", compression, cut)
			_, _, err = BuildIndex(bytes.NewReader(shard[:cut]))
			check.True(t, errors.Is(err, ErrTruncated), "indexing %s cut at %d of %d: %v", compression, cut, len(shard), err)
		}
	}
}

func TestBadShardsNameTheCause(t *testing.T) {
	good := foreignTar(t, tar.FormatUSTAR, "a.txt")
	badChecksum := gzipped(t, 6, good)
	badChecksum[len(badChecksum)-6]++
	var huge bytes.Buffer
	check.NoError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "a.bin", Size: 3 << 30}))
	for want, shard := range map[string][]byte{
		"data follows the end-of-archive mark": slices.Concat(good, good),
		"not a tar file":                       bytes.Repeat([]byte("<html>"), 200),
		"xz file":                              []byte("\xfd7zXZ\x00"),
		"invalid checksum":                     badChecksum,
		"larger than the limit":                huge.Bytes(),
		`sample "a": repeated field jpg`:       foreignTar(t, tar.FormatUSTAR, "a.jpg", "a.JPG"),
	} {
		_, err := scan(shard)
		check.ErrorContains(t, err, want)
		_, _, err = BuildIndex(bytes.NewReader(shard))
		check.ErrorContains(t, err, want)
	}
}

func TestScanGoesOnAfterARepeatedField(t *testing.T) {
	scanner, err := NewScanner(bytes.NewReader(foreignTar(t, tar.FormatUSTAR, "a.jpg", "a.jpg", "a.cls", "b.jpg")))
	check.NoError(t, err)
	_, err = scanner.Next()
	check.True(t, errors.Is(err, ErrRepeatedField), "got %v", err)
	sample, err := scanner.Next()
	check.NoError(t, err)
	check.Equal(t, sample.Key, "b")
}

func TestIndexOfForeignShards(t *testing.T) {
	samples := textSamples(520, 20000) // past estimateBytes
	plain, _ := write(t, WriterOptions{}, samples)
	encoder, err := zstd.NewWriter(nil)
	check.NoError(t, err)
	frame := func(piece []byte) []byte { return encoder.EncodeAll(piece, nil) }
	member := func(piece []byte) []byte { return gzipped(t, 1, piece) }
	inPieces := func(size int, compress func([]byte) []byte) (shard []byte) {
		for piece := range slices.Chunk(plain, size) {
			shard = append(shard, compress(piece)...)
		}
		return shard
	}
	for name, test := range map[string]struct {
		shard []byte
		cut   bool
	}{
		"plain":         {plain, true},
		"gzip":          {gzipped(t, 2, plain), true},
		"stored gzip":   {gzipped(t, 0, plain), true},
		"padded gzip":   {append(gzipped(t, 1, plain), make([]byte, 700)...), true},
		"gzip members":  {slices.Concat(gzipped(t, 0, plain[:9<<20]), gzipped(t, 1, nil), gzipped(t, 1, plain[9<<20:])), true},
		"bgzip":         {inPieces(65280, member), true},
		"small members": {inPieces(8192, member), true}, // which end where some samples do
		"zstd":          {frame(plain), false},
		"zstd frames":   {inPieces(300_001, frame), true},
		"small frames":  {inPieces(512, frame), true},
		"pzstd": {inPieces(200<<10, func(piece []byte) []byte {
			return append([]byte("\x50\x2a\x4d\x18\x04\x00\x00\x00size"), frame(piece)...)
		}), true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			index, _, err := BuildIndex(bytes.NewReader(test.shard))
			check.NoError(t, err)
			indexed, chunks := readByIndex(t, test.shard, index)
			scanned, err := scan(test.shard)
			check.NoError(t, err)
			check.True(t, reflect.DeepEqual(indexed, samples) && reflect.DeepEqual(scanned, samples), "samples differ")
			check.Equal(t, chunks > 5, test.cut)
			_, _, err = BuildIndex(bytes.NewReader(test.shard[:len(test.shard)/50]))
			check.True(t, errors.Is(err, ErrTruncated), "a cut shard gave %v", err)
		})
	}
}

func FuzzScanner(f *testing.F) {
	for _, compression := range allCompressions {
		shard, _ := write(f, WriterOptions{Compression: compression}, textSamples(2, 20))
		f.Add(shard)
	}
	f.Fuzz(func(t *testing.T, shard []byte) {
		scanned, scanErr := scan(shard)
		index, _, err := BuildIndex(bytes.NewReader(shard))
		if err != nil || scanErr != nil {
			return
		}
		indexed, _ := readByIndex(t, shard, index)
		check.Equal(t, len(indexed), len(scanned))
	})
}
