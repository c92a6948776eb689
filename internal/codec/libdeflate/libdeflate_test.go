package libdeflate

import (
	"bytes"
	"compress/flate"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestBlocksThatEndInAFlushOrWithTheStream(t *testing.T) {
	if !IsLoaded() {
		check.Missing(t, "libdeflate")
	}
	text := bytes.Repeat([]byte("some text, "), 9000)
	for _, end := range []func(*flate.Writer) error{(*flate.Writer).Flush, (*flate.Writer).Close} {
		var blocks bytes.Buffer
		deflater, _ := flate.NewWriter(&blocks, flate.DefaultCompression)
		_, _ = deflater.Write(text)
		check.NoError(t, end(deflater))
		out := make([]byte, len(text)+1)
		check.True(t, Blocks(out[:len(text)], blocks.Bytes()) && bytes.Equal(out[:len(text)], text), "the text did not come back")
		check.Equal(t, []bool{Blocks(out, blocks.Bytes()), Blocks(out[2:], blocks.Bytes()), Blocks(out[1:], blocks.Bytes()[:20])}, []bool{false, false, false})
	}
}
