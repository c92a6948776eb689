package table

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"

	"github.com/shardctl/shardctl/internal/codec/text"
)

// appendScalar writes a leaf's value as JSON: times as ISO 8601, bytes as base64, and NaN as null.
func appendScalar(out []byte, v parquet.Value, logical any) []byte {
	const clock = "15:04:05.999999999"
	switch logical := logical.(type) {
	case *format.StringType, *format.EnumType, *format.JsonType:
		content := v.ByteArray()
		if !text.IsUTF8(content) {
			content = bytes.ToValidUTF8(content, []byte("\ufffd"))
		} else if _, isJSON := logical.(*format.JsonType); isJSON {
			if value, isValid := text.ParseJSON(strings.TrimSpace(text.Borrow(content))); isValid {
				if longer, err := appendCompact(out, value, 0); err == nil {
					return longer
				}
			}
		}
		return text.AppendQuoted(out, text.Borrow(content))
	case *format.UUIDType:
		b := v.ByteArray()
		return fmt.Appendf(out, `"%x-%x-%x-%x-%x"`, b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	case *format.DateType:
		return text.AppendQuoted(out, time.Unix(integer(v)*24*60*60, 0).UTC().Format(time.DateOnly))
	case *format.TimeType:
		return text.AppendQuoted(out, moment(integer(v), logical.Unit).Format(clock))
	case *format.TimestampType:
		layout := time.DateOnly + "T" + clock
		if logical.IsAdjustedToUTC {
			layout += "Z07:00"
		}
		return text.AppendQuoted(out, moment(integer(v), logical.Unit).Format(layout))
	case *format.DecimalType:
		return appendDecimal(out, v, int(logical.Scale))
	case *format.Float16Type:
		return appendFloat(out, float64(float16.Frombits(binary.LittleEndian.Uint16(v.ByteArray())).Float32()), 32)
	case *format.IntType:
		if !logical.IsSigned && v.Kind() == parquet.Int32 {
			return strconv.AppendUint(out, uint64(v.Uint32()), 10)
		} else if !logical.IsSigned {
			return strconv.AppendUint(out, v.Uint64(), 10)
		}
	}
	switch v.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(out, v.Boolean())
	case parquet.Int32, parquet.Int64:
		return strconv.AppendInt(out, integer(v), 10)
	case parquet.Int96: // Spark's timestamps: nanoseconds, and a Julian day
		const daysTo1970 = 2440588
		t := v.Int96()
		return text.AppendQuoted(out, time.Unix((int64(t[2])-daysTo1970)*24*60*60, int64(t[1])<<32|int64(t[0])).UTC().Format(time.DateOnly+"T"+clock))
	case parquet.Float:
		return appendFloat(out, float64(v.Float()), 32)
	case parquet.Double:
		return appendFloat(out, v.Double(), 64)
	}
	return text.AppendQuoted(out, base64.StdEncoding.EncodeToString(v.ByteArray()))
}

func integer(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func moment(count int64, unit format.TimeUnit) time.Time {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return time.UnixMilli(count).UTC()
	case *format.MicroSeconds:
		return time.UnixMicro(count).UTC()
	}
	return time.Unix(0, count).UTC()
}

// appendFloat keeps a whole number a float for Python.
func appendFloat(out []byte, value float64, bits int) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return append(out, "null"...)
	}
	start := len(out)
	out = strconv.AppendFloat(out, value, 'g', -1, bits)
	if !bytes.ContainsAny(out[start:], ".e") {
		out = append(out, ".0"...)
	}
	return out
}

func appendDecimal(out []byte, v parquet.Value, scale int) []byte {
	unscaled := new(big.Int)
	if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
		unscaled.SetInt64(integer(v))
	} else if b := v.ByteArray(); unscaled.SetBytes(b).BitLen() == 8*len(b) { // two's complement
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	const maxScale = 76 // Arrow's
	if scale < 0 || scale > maxScale {
		return fmt.Appendf(out, "%ve%d", unscaled, -scale)
	}
	return append(out, new(big.Rat).SetFrac(unscaled, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).FloatString(scale)...)
}
