package measure_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image/png"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/tarshard"
)

// wav is 16-bit stereo at 8 kHz.
func wav(frames int) []byte {
	le := binary.LittleEndian
	file := le.AppendUint32([]byte("RIFF"), uint32(36+4*frames))
	file = append(file, "WAVEfmt \x10\x00\x00\x00\x01\x00\x02\x00\x40\x1f\x00\x00\x00\x7d\x00\x00\x04\x00\x10\x00data"...)
	return append(le.AppendUint32(file, uint32(4*frames)), make([]byte, 4*frames)...)
}

func TestSamplesAndShardsGiveTheSameColumns(t *testing.T) {
	const quarterTurn = "\xff\xd8\xff\xe1\x00\x22Exif\x00\x00MM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00"
	var mask, stored bytes.Buffer
	check.NoError(t, png.Encode(&mask, pictures.Draw(0, 9, 7)))
	field := func(name string, data []byte) tarshard.Field { return tarshard.Field{Name: name, Data: data} }
	var direct, scanned measure.Builder
	w, err := tarshard.NewWriter(&stored, tarshard.WriterOptions{})
	check.NoError(t, err)
	for i, sample := range [][]tarshard.Field{
		{field("a.png", mask.Bytes()), field("cls", []byte("7\n")), field("jpg", append([]byte(quarterTurn), pictures.JPEG(0, 40, 30)[2:]...))},
		{field("ids.npy", append(fields.NPYHeader("uint8", []int{3, 2}), "abcdef"...)), field("jpg", []byte("broken")), field("wav", wav(4000))},
		{field("json", []byte(`{"n":2,"list":[1],"t":"`+strings.Repeat("x", 300)+`"}`)), field("wav", wav(2_400_000))}, // not held whole
	} {
		direct.Sample(tarshard.Sample{Key: fmt.Sprint(i), Fields: sample})
		check.NoError(t, w.Write(tarshard.Sample{Key: fmt.Sprint(i), Fields: sample}))
	}
	check.NoError(t, w.Close())
	check.NoError(t, scanned.Shard(&stored))
	for _, b := range []*measure.Builder{&direct, &scanned} {
		for name, want := range map[string]string{
			"width": "[30 NaN NaN]", "height": "[40 NaN NaN]", "a.png.width": "[9 NaN NaN]", "cls": "[7 NaN NaN]", "length": "[NaN 3 NaN]", "ids.npy.length": "[NaN 3 NaN]",
			"seconds": "[NaN 0.5 300]", "cls.bytes": "[2 NaN NaN]", "json.n": "[NaN NaN 2]", "json.list": "[NaN NaN NaN]",
		} {
			got := fmt.Sprint(b.Select([]columns.ID{{Name: name, Kind: columns.Number}})[0].Numbers)
			check.True(t, got == want, "%s is %s, and not %s", name, got, want)
		}
		check.Equal(t, b.Column(columns.ID{Name: "json.t", Kind: columns.Text}).TooLong, 1)
	}
}

func TestNaNAndInfinityLeaveTheOtherMembersInPlace(t *testing.T) {
	var b measure.Builder
	for _, json := range []string{
		`{"a": NaN, "n": 1}`, `{"a": Infinity, "b": -Infinity, "n": 2}`, `{"a": NaN, "t": "NaN", "m": {"n": 9}, "n": 3}`, `{"n": 4, "a": NaN}`, `{"a": nan, "n": 5}`,
	} {
		b.Sample(tarshard.Sample{Key: "k", Fields: []tarshard.Field{{Name: "json", Data: []byte(json)}}})
	}
	var got []string
	for _, c := range b.Columns {
		got = append(got, c.Name)
	}
	check.Equal(t, got, []string{"key", "json.bytes", "json.n", "json.t"})
	check.Equal(t, fmt.Sprint(b.Select([]columns.ID{{Name: "json.n", Kind: columns.Number}})[0].Numbers), "[1 2 3 4 NaN]")
}

func TestEverNewNamesAreBounded(t *testing.T) {
	var b measure.Builder
	for i := range 1000 {
		b.Sample(tarshard.Sample{Key: "k", Fields: []tarshard.Field{{Name: "json", Data: fmt.Appendf(nil, `{"n%d":1}`, i)}}})
	}
	check.True(t, b.IsTruncated && len(b.Columns) < columns.MaxColumns, "%d columns", len(b.Columns))
}
