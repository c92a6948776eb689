package compressed_test

import (
	"bytes"
	"compress/flate"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

// Deflate without a match of 258 bytes is also Deflate64.
func TestInflate64ReadsDeflate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := []byte(rapid.StringMatching(`(([a-c]{0,40}|.{0,9})){0,5}`).Draw(t, "text"))
		want = want[:min(len(want), 250)]
		var stream bytes.Buffer
		w, _ := flate.NewWriter(&stream, rapid.IntRange(-2, 9).Draw(t, "level"))
		_, _ = w.Write(want)
		check.NoError(t, w.Close())
		got := make([]byte, len(want)+1)
		check.True(t, compressed.Inflate64(got, bytes.NewReader(stream.Bytes())) != nil, "a stream that is too short passes")
		check.True(t, compressed.Inflate64(got[1:], bytes.NewReader(stream.Bytes()[:stream.Len()-1])) != nil, "a cut stream passes")
		check.NoError(t, compressed.Inflate64(got[1:], &stream))
		check.Equal(t, got[1:], want)
	})
}

// A fixed block: the literal x, then the code 285 with the extra bits 60000 at distance 1. Info-ZIP's unzip reads it so.
func TestInflate64TakesLongMatches(t *testing.T) {
	got := make([]byte, 60004)
	check.NoError(t, compressed.Inflate64(got, bytes.NewReader([]byte(longMatch))))
	check.Equal(t, got, bytes.Repeat([]byte("x"), len(got)))
}

const longMatch = "\xab\x18\x05\x53\x07\x00"

func FuzzInflate64(f *testing.F) {
	f.Add([]byte(longMatch), uint16(60004))
	f.Fuzz(func(t *testing.T, stream []byte, size uint16) {
		data := make([]byte, int(size)+1)
		_ = compressed.Inflate64(data[:size], bytes.NewReader(stream))
		check.Equal(t, data[size], 0)
	})
}
