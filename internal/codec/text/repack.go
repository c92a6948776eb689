package text

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/tinylib/msgp/msgp"
)

const mostRepackedDepth = 100

// RepackJSON turns an object or a list into the MessagePack of what Python's json module makes of it, which Python reads
// several times faster. It checks the text in the same pass. ok is false for faults and rare forms, which a full parser must judge.
func RepackJSON(data []byte) (packed msgp.Raw, ok bool) {
	if len(data) == 0 || (data[0] != '{' && data[0] != '[') || !IsUTF8(data) {
		return nil, false
	}
	r := repacker{rest: Borrow(data), out: make([]byte, 0, len(data)+len(data)/8+32)}
	ok = r.value(0) && r.peek() == 0 && r.rest == ""
	return r.out, ok
}

// Member is one of a JSON object's. Raw is its value as it is written, and Text the content of one that is a string.
type Member struct{ Name, Raw, Text string }

// Value is the member's as gjson would give it, without a second pass over a string.
func (m Member) Value() gjson.Result {
	if m.Raw[0] == '"' {
		return gjson.Result{Type: gjson.String, Raw: m.Raw, Str: m.Text}
	}
	return gjson.Parse(m.Raw)
}

// Members splits JSON objects, and reuses its memory for each.
type Members struct {
	scratch []byte
	list    []Member
}

// Of returns members that are valid until the next call. Raw and a Name without escapes point into the object, which must
// be UTF-8. ok is as for RepackJSON, and also false where there is a NaN or an Infinity.
func (m *Members) Of(object string) (_ []Member, ok bool) {
	r := repacker{rest: object, out: slices.Grow(m.scratch[:0], len(object)+2*stringHeaderBytes)}
	defer func() { m.scratch = r.out }()
	// next reads a value, and returns it as it is written and, if it is a string, its content.
	next := func() (raw, content string) {
		isString, before, start := r.peek() == '"', r.rest, len(r.out)
		ok = ok && r.value(1)
		if ok && isString {
			content = Borrow(r.out[start+stringHeaderBytes:])
		}
		return before[:len(before)-len(r.rest)], content
	}
	for m.list, ok = m.list[:0], r.take('{'); ok && !r.take('}'); {
		ok = (len(m.list) == 0 || r.take(',')) && r.peek() == '"'
		quoted, name := next()
		ok = ok && r.take(':')
		if ok && len(quoted) == len(name)+2 {
			name = quoted[1 : len(quoted)-1]
		} else {
			name = strings.Clone(name)
		}
		raw, content := next()
		m.list = append(m.list, Member{name, raw, content})
	}
	return m.list, ok && !r.hasNonFinite && r.peek() == 0 && r.rest == ""
}

// stringHeaderBytes precede the content of each repacked string.
const stringHeaderBytes = 5

type repacker struct {
	rest         string
	out          []byte
	hasNonFinite bool
}

// peek passes over space, and returns the next byte or 0.
func (r *repacker) peek() byte {
	for ; r.rest != ""; r.rest = r.rest[1:] {
		if b := r.rest[0]; b > ' ' || (b != ' ' && b != '\n' && b != '\r' && b != '\t') {
			return b
		}
	}
	return 0
}

func (r *repacker) take(b byte) bool {
	if r.peek() != b {
		return false
	}
	r.rest = r.rest[1:]
	return true
}

var jsonWords = []struct {
	text   string
	packed []byte
}{
	{"null", msgp.AppendNil(nil)}, {"true", msgp.AppendBool(nil, true)}, {"false", msgp.AppendBool(nil, false)},
	{"NaN", msgp.AppendFloat64(nil, math.NaN())}, {"Infinity", msgp.AppendFloat64(nil, math.Inf(1))},
}

func (r *repacker) value(depth int) bool {
	const map32, array32 = 0xdf, 0xdd
	switch first := r.peek(); {
	case first == '"':
		return r.string()
	case first == '-' || isDigit(first):
		return r.number()
	case first == '{':
		return depth < mostRepackedDepth && r.members(map32, '}', depth)
	case first == '[':
		return depth < mostRepackedDepth && r.members(array32, ']', depth)
	}
	for _, word := range jsonWords {
		if rest, isWord := strings.CutPrefix(r.rest, word.text); isWord {
			r.rest, r.out, r.hasNonFinite = rest, append(r.out, word.packed...), r.hasNonFinite || len(word.packed) > 1
			return true
		}
	}
	return false
}

// begin passes over an opening mark, and leaves room for a count that is not known yet.
func (r *repacker) begin(kind byte) (countAt int) {
	r.rest, r.out = r.rest[1:], append(r.out, kind, 0, 0, 0, 0)
	return len(r.out) - 4
}

func (r *repacker) members(kind, closing byte, depth int) bool {
	countAt, count := r.begin(kind), uint32(0)
	for ; !r.take(closing); count++ {
		if count > 0 && !r.take(',') {
			return false
		}
		if closing == '}' && (r.peek() != '"' || !r.string() || !r.take(':')) {
			return false
		}
		if !r.value(depth + 1) {
			return false
		}
	}
	binary.BigEndian.PutUint32(r.out[countAt:], count)
	return true
}

func (r *repacker) string() bool {
	const str32 = 0xdb
	countAt := r.begin(str32)
	for {
		r.out, r.rest = AppendUnquoted(r.out, r.rest)
		if strings.HasPrefix(r.rest, `"`) {
			binary.BigEndian.PutUint32(r.out[countAt:], uint32(len(r.out)-countAt-4))
			r.rest = r.rest[1:]
			return true
		}
		letter, size := escapedRune(r.rest)
		if size == 0 {
			return false
		}
		r.out, r.rest = utf8.AppendRune(r.out, letter), r.rest[size:]
	}
}

// escapedRune reads \uXXXX, or a surrogate pair of them. The size is 0 for anything else.
func escapedRune(rest string) (letter rune, size int) {
	const length = len(`\uXXXX`)
	unit := func(rest string) rune {
		if len(rest) < length || !strings.HasPrefix(rest, `\u`) {
			return -1
		}
		number, err := strconv.ParseUint(rest[2:length], 16, 16)
		if err != nil {
			return -1
		}
		return rune(number)
	}
	letter = unit(rest)
	if letter < 0 {
		return 0, 0
	} else if !utf16.IsSurrogate(letter) {
		return letter, length
	}
	letter = utf16.DecodeRune(letter, unit(rest[length:]))
	if letter == utf8.RuneError {
		return 0, 0
	}
	return letter, 2 * length
}

func isDigit(b byte) bool { return b-'0' < 10 }

func (r *repacker) number() bool {
	const exactDigits = 15 // a float holds them, and one division by a power of ten then rounds as a parser does
	all, at, whole, sign := r.rest, 0, int64(0), int64(1)
	digits := func() int {
		start := at
		for ; at < len(all) && isDigit(all[at]); at++ {
			whole = 10*whole + int64(all[at]-'0')
		}
		return at - start
	}
	takes := func(a, b byte) bool {
		if at == len(all) || (all[at] != a && all[at] != b) {
			return false
		}
		at++
		return true
	}
	if takes('-', '-') {
		sign = -1
	}
	count, decimals := digits(), 0
	if count == 0 || (count > 1 && all[at-count] == '0') {
		return false
	}
	if takes('.', '.') {
		decimals = digits()
		if decimals == 0 {
			return false
		}
	}
	hasExponent := takes('e', 'E')
	if hasExponent {
		takes('+', '-')
		if digits() == 0 {
			return false
		}
	}
	r.rest = all[at:]
	switch isExact := !hasExponent && count+decimals <= exactDigits; {
	case isExact && decimals == 0:
		r.out = msgp.AppendInt64(r.out, sign*whole)
	case isExact:
		r.out = msgp.AppendFloat64(r.out, float64(sign)*(float64(whole)/math.Pow10(decimals)))
	case hasExponent || decimals > 0:
		number, _ := strconv.ParseFloat(all[:at], 64) // one that is too large is infinite, as in Python
		r.out = msgp.AppendFloat64(r.out, number)
	default:
		return r.largeInteger(all[:at])
	}
	return true
}

func (r *repacker) largeInteger(digits string) bool {
	if signed, err := strconv.ParseInt(digits, 10, 64); err == nil {
		r.out = msgp.AppendInt64(r.out, signed)
		return true
	}
	unsigned, err := strconv.ParseUint(digits, 10, 64)
	r.out = msgp.AppendUint64(r.out, unsigned)
	return err == nil
}
