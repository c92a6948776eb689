package writer

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset"
)

// intake is what the sources and stages of one pack share.
type intake struct {
	ctx         context.Context
	opts        *Options
	stores      *dataset.Stores
	destination dataset.Place

	name    string // of the source, without secrets
	files   tree   // that fields may point into
	version string // of an archive, whose files' stamps do not cover their content
	classes classList
	closers []io.Closer

	// whole describes the source alike in every part. isShared says that the source yields this part's samples alone.
	whole    *xxhash.Digest
	isShared bool

	leftOut, skipped int
	broken, guesses  []string
}

func newIntake(ctx context.Context, stores *dataset.Stores, p *publication) *intake {
	in := &intake{ctx: ctx, opts: p.opts, stores: stores, destination: p.Place(), whole: xxhash.New()}
	in.classes.set(p.Base.Classes)
	return in
}

func (in *intake) close() {
	for _, closer := range slices.Backward(in.closers) {
		_ = closer.Close() // all were only read, or are scratch
	}
}

func (in *intake) warn(format string, args ...any) { in.opts.Logger.Warn(fmt.Sprintf(format, args...)) }

// guess notes, for the summary, what was not stated and had one reading only.
func (in *intake) guess(format string, args ...any) {
	const most = 20 // there may be thousands of tables
	if guess := fmt.Sprintf(format, args...); len(in.guesses) < most && !slices.Contains(in.guesses, guess) {
		in.guesses = append(in.guesses, guess)
	}
}

// decoder reads text by --encoding.
func (in *intake) decoder(url string) text.Decoder {
	encoding, _ := text.Lookup(in.opts.Encoding) // the options were checked
	return text.Decoder{Encoding: encoding, Warn: func(message string) { in.warn("%s: %s", url, message) }}
}

// shareOf returns the files that this part reads. With enough of them, each part reads only its own.
func shareOf[T any](in *intake, files []T, describe func(T) (name string, size int64)) (own []T) {
	if in.isShared = in.opts.Parts > 1 && len(files) >= in.opts.Parts; !in.isShared {
		return files
	}
	for i, f := range files {
		name, size := describe(f)
		if fmt.Fprintln(in.whole, name, size); i%in.opts.Parts == in.opts.Part {
			own = append(own, f)
		}
	}
	return own
}

// tally counts one kind of trouble, and keeps its first examples.
type tally struct {
	count    int
	examples []string
}

func (t *tally) add(format string, args ...any) {
	const shown = 3
	if t.count++; t.count <= shown {
		t.examples = append(t.examples, fmt.Sprintf(format, args...))
	}
}

func (t *tally) String() string { return strings.Join(t.examples, ", ") }

// counted gives "1 row has" or "2 rows have". many may be empty for a regular plural.
func (t *tally) counted(one, many string) string { return english.Plural(t.count, one, many) }
