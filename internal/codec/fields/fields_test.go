package fields

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

func gzipped(data string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(data))
	_ = w.Close()
	return out.String()
}

func npy(header, data string) string {
	return npyMagic + "\x01\x00" + string(le.AppendUint16(nil, uint16(len(header)))) + header + data
}

func shaped(shape, data string) string {
	return npy("{'descr': '<i2', 'fortran_order': False, 'shape': ("+shape+"), }\n", data)
}

// npz stores one member under a header that may lie about it.
func npz(method uint16, claimed uint64, stored string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	w, _ := archive.CreateRaw(&zip.FileHeader{Name: "x.npy", Method: method, CompressedSize64: uint64(len(stored)), UncompressedSize64: claimed})
	_, _ = w.Write([]byte(stored))
	_ = archive.Close()
	return out.String()
}

func packed(values ...any) string {
	var out []byte
	for _, value := range values {
		if text, is := value.(string); is {
			value = []byte(text)
		}
		out, _ = binary.Append(out, le, value)
	}
	return string(out)
}

const wavPCM, wavFloat, wavExtensible = 1, 3, 0xfffe

// wav makes a mono file at 8 kHz, with a chunk of odd length before the sound.
func wav(tag, bits uint16, extension string, size uint32, samples string) string {
	format := packed(tag, uint16(1), uint32(8000), uint32(1000*bits), bits/8, bits, extension)
	return packed("RIFF", size, "WAVEfmt ", uint32(len(format)), format, "LIST", uint32(3), "abc\x00", "data", size, samples)
}

func audio(samples ...float32) Audio {
	return Audio{Array{"float32", []int{len(samples), 1}, []byte(packed(samples))}, 8000}
}

type number = json.Number

var sound16 = packed([]int16{16384, -32768})

var good = []struct {
	field, data string
	want        any
}{
	{"cls", "7", int64(7)},
	{"label.CLS", "\ufeff -7\r\n", int64(-7)},
	{"id", "\xff\xfe4\x002\x00\r\x00\n\x00", int64(42)},
	{"index.gz", gzipped("9007199254740993\n"), int64(9007199254740993)},
	{"txt", "\ufeff naïve \r\n", " naïve \r\n"},
	{"text", "\xfe\xff\x00h\x00\xe9", "hé"},
	{"txt", "\xff\xfe\x00\x00h\x00\x00\x00", "h"},
	{"txt", "", ""},
	{"txt.gz", gzipped("two ") + gzipped("members"), "two members"},
	{"json", "\ufeff{\"id\": 18446744073709551617, \"a\": [1.5, null, true]}\r\n", map[string]any{"id": number("18446744073709551617"), "a": []any{number("1.5"), nil, true}}},
	{"jsn", `[NaN, -Infinity, {"a \" NaN": Infinity}]`, []any{number("NaN"), number("-Infinity"), map[string]any{`a " NaN`: number("Infinity")}}},
	{"mp", "\x83\xa1a\x93\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xff\xca\x3f\xc0\x00\x00\x07\xc4\x02hi\xa1n\xc0",
		map[string]any{"a": []any{number("18446744073709551615"), number("-1"), number("1.5")}, "7": []byte("hi"), "n": nil}},
	{"msgpack", "\xca\x40\x00\x00\x00", number("2.0")},
	{"pkl", "\x80\x04K\x01.", []byte("\x80\x04K\x01.")},
	{"json.pth", "{}", []byte("{}")},
	{"bin.gz", gzipped("raw"), []byte("raw")},
	{"npy", npy(`{"shape":(1L,),"fortran_order":False,"descr":">u2"}`, "\x01\x02"), Array{"uint16", []int{1}, []byte{2, 1}}},
	{"ten", packed(tenMagic, int64(24), "u1", make([]byte, 62), tenMagic, int64(1), "x"), []Array{{"uint8", []int{}, []byte("x")}}},
	{"wav", wav(wavPCM, 16, "", 4, sound16+"id3 trailer"), audio(0.5, -1)},
	{"wav", wav(wavPCM, 16, "", 0, sound16), audio(0.5, -1)},
	{"wav", wav(wavPCM, 16, "", 0x7ffff000, sound16), audio(0.5, -1)},
	{"wav", wav(wavPCM, 16, "", math.MaxUint32, sound16), audio(0.5, -1)},
	{"wav", packed("RF64", int32(-1), "WAVEds64", uint32(16), int64(0), int64(4), wav(wavPCM, 16, "", math.MaxUint32, sound16+"more")[12:]), audio(0.5, -1)},
	{"wav", wav(wavFloat, 64, "", 8, packed(0.25)), audio(0.25)},
	{"wav", wav(wavExtensible, 32, packed([]uint16{22, 32, 4, 0, wavFloat}, make([]byte, 14)), 4, packed(float32(1.5))), audio(1.5)},
}

var bad = []struct{ field, data, cause string }{
	{"cls", "cat", `"cat" is not a whole number`},
	{"cls", "", "not a whole number"},
	{"cls", "9223372036854775808", "64 bits"},
	{"txt", "caf\xe9", "byte 3 is 0xe9"},
	{"txt", "\xff\xfea\x00b", "UTF-16"},
	{"txt.gz", "plain text, and long enough", "gzip"},
	{"txt.gz", gzipped("cut short")[:20], "gzip"},
	{"json", " ", "empty"},
	{"json", "{}\n{}", "more follows"},
	{"json", "[1NaN]", "not JSON"},
	{"json", strings.Repeat("[", 2000) + strings.Repeat("]", 2000), "limit of 1000"},
	{"mp", "\xdd\xff\xff\xff\xff", "not MessagePack"},
	{"mp", "\x01\x02", "more follows"},
	{"mp", "\x81\x90\x01", "key"},
	{"mp", "\xd4\x2a\x00", "extension type 42"},
	{"mp", strings.Repeat("\x91", 2000) + "\x01", "limit of 1000"},
	{"npy", "PK\x03\x04", "not a NumPy file"},
	{"npy", shaped("3,", "abcd"), "needs 6 bytes, but it has 4"},
	{"npy", shaped("1,", "abcd"), "needs 2 bytes, but it has 4"},
	{"npy", shaped("4294967296, 4294967296", ""), "impossible"},
	{"npy", shaped("0, 99999999999", ""), "impossible"},
	{"npy", shaped("-1,", "ab"), "impossible"},
	{"npy", shaped(strings.Repeat("1,", 65), "ab"), "65 dimensions"},
	{"npz", npz(zip.Deflate, 1<<40, "x"), "limit of 256 MiB"},
	{"npz", npz(zip.Deflate, 200<<20, "x"), "cannot hold"},
	{"npz", npz(zip.Store, 1, "x"), "checksum"},
	{"ten", packed(tenMagic, int64(1<<50)), "cut short"},
	{"wav", "<html>", "it is not FLAC"},
	{"wav", wav(wavPCM, 16, "", 400, sound16), "cut short"},
	{"wav", wav(0x55, 16, "", 4, sound16), "says that it holds MP3"},
}

func TestValues(t *testing.T) {
	for _, c := range good {
		got, err := Decode(c.field, []byte(c.data))
		check.True(t, err == nil, "%s %q: %v", c.field, c.data, err)
		check.Equal(t, got, c.want)
	}
}

func TestBadFieldsAreRefusedWithoutTakingMemory(t *testing.T) {
	bomb := struct{ field, data, cause string }{"bin.gz", strings.Repeat(gzipped(string(make([]byte, 1<<20))), 4000), "limit of 256 MiB"}
	for _, c := range append(slices.Clone(bad), bomb) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Decode(c.field, []byte(c.data))
		runtime.ReadMemStats(&after)
		check.ErrorContains(t, err, c.cause)
		check.True(t, after.TotalAlloc-before.TotalAlloc < MaxInflated/4, "%s took %d bytes", c.cause, after.TotalAlloc-before.TotalAlloc)
	}
	for _, field := range []string{"json", "mp"} {
		_, err := Decode(field, make([]byte, MaxDocument+1))
		check.ErrorContains(t, err, "limit of 64 MiB")
	}
}

func TestALargeFieldInflatesWhole(t *testing.T) {
	part := strings.Repeat("0123456789", 100_000)
	got, err := Inflate("bin.gz", []byte(strings.Repeat(gzipped(part), 9)))
	check.NoError(t, err)
	check.True(t, string(got) == strings.Repeat(part, 9), "got %d other bytes", len(got))
}

func TestNothingIsCopiedWithoutNeed(t *testing.T) {
	data := []byte(shaped("1,", "ab"))
	value, err := Decode("npy", data)
	check.NoError(t, err)
	check.True(t, &value.(Array).Data[0] == &data[len(data)-2], "the array was copied")
	class := []byte("123\n")
	check.Equal(t, testing.AllocsPerRun(10, func() { _, _ = ParseInteger(class) }), 0)
}

// arraysIn names a value's arrays as write_fields.py does.
func arraysIn(value any) map[string]Array {
	arrays := map[string]Array{}
	switch value := value.(type) {
	case Array:
		arrays[""] = value
	case Audio:
		arrays[fmt.Sprint(value.SampleRate)] = value.Array
	case map[string]Array:
		return value
	case []Array:
		for i, array := range value {
			arrays[fmt.Sprint(i)] = array
		}
	}
	return arrays
}

func TestWhatPythonWrites(t *testing.T) {
	var cases []struct {
		Field  string
		Data   []byte
		Arrays map[string]Array
	}
	check.NoError(t, json.Unmarshal(check.Python(t, "internal/codec/fields/testdata/write_fields.py"), &cases))
	check.True(t, len(cases) > 200, "only %d cases", len(cases))
	for _, c := range cases {
		data := slices.Clone(c.Data)
		value, err := Decode(c.Field, data)
		if len(c.Arrays) == 0 {
			check.ErrorContains(t, err, strings.Split(c.Field, ".")[0])
			continue
		}
		check.True(t, err == nil, "%s: %v", c.Field, err)
		check.Equal(t, arraysIn(value), c.Arrays)
		check.Equal(t, data, c.Data)
		_, err = Decode(c.Field, data[:len(data)/2+1])
		check.True(t, err != nil, "half of %s was accepted", c.Field)
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range good {
		f.Add(c.field, []byte(c.data))
	}
	for _, c := range bad {
		f.Add(c.field, []byte(c.data))
	}
	f.Fuzz(func(t *testing.T, field string, data []byte) {
		original := slices.Clone(data)
		value, _ := Decode(field, data)
		check.True(t, bytes.Equal(data, original), "the input was changed")
		for _, array := range arraysIn(value) {
			size := ItemSize(array.DType)
			for _, length := range array.Shape {
				size *= length
			}
			check.Equal(t, len(array.Data), size)
		}
	})
}
