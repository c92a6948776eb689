package table

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// The tails are the ends of files of random bytes that datasets and pyarrow wrote, with the whole size in their names.
func TestSpansArePinnedAndRepeatLittle(t *testing.T) {
	tails, _ := filepath.Glob(check.Root("testdata/parquet/*.tail"))
	var got bytes.Buffer
	for _, name := range tails {
		tail, err := os.ReadFile(name)
		check.NoError(t, err)
		size, _ := strconv.ParseInt(strings.TrimSuffix(name[strings.LastIndex(name, "-")+1:], ".tail"), 10, 64)
		footer, err := ReadFooter(size, func(Range) ([]byte, error) { return tail, nil })
		check.NoError(t, err)
		spans, fetched := append(footer.Spans(), footer.Rows), int64(0)
		for i := range spans[1:] {
			for _, r := range footer.Select(spans[i], spans[i+1], nil, nil).Ranges() {
				fetched += r.Size
			}
		}
		check.True(t, fetched < size*11/10, "the spans of %s take %d bytes", name, fetched)
		fmt.Fprintln(&got, filepath.Base(name), footer.SampleBytes, spans)
	}
	check.Golden(t, "parquet/spans.txt", got.Bytes())
}

func FuzzParquet(f *testing.F) {
	seed, err := os.ReadFile(check.Root("testdata/parquet/small/0.parquet"))
	check.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, file []byte) {
		footer, err := ReadFooter(int64(len(file)), func(r Range) ([]byte, error) { return bytes.Clone(file[r.Offset:r.End()]), nil })
		if err != nil || footer.Rows > 1<<16 || footer.SampleBytes > 1<<26 {
			return
		}
		footer.Spans()
		rows := int64(0)
		if footer.Select(0, footer.Rows, nil, nil).Read(bytes.NewReader(file), heap{}, func(Row) error { rows++; return nil }) == nil {
			check.Equal(t, rows, footer.Rows)
		}
	})
}

type heap struct{}

func (heap) Get(size int) ([]byte, error) { return make([]byte, size), nil }
func (heap) Put([]byte)                   {}
