package source

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Intake is the state of reading one source: the options, what is open, and what the summary will report.
type Intake struct {
	Ctx         context.Context
	Opts        *Options
	Stores      *dataset.Stores
	Destination dataset.Place

	Name     string // of the source, without secrets
	Tree     Tree   // that fields may point into
	IsRemote bool   // those files are in a bucket
	Version  string // of what the samples' records do not cover, such as the content of an archive's files
	Classes  classList
	Closers  []io.Closer

	AddedColumns  *columns.Table // that were added to a source of shards, or nil
	HasSegments   bool           // some samples do
	NeedsSegments bool           // a recording without any is left out
	Job           string         // tells the WorkDir apart from that of other work on the source
	WorkDir       string         // of converted files, which outlasts a pack that fails
	HasLists      bool           // so samples differ in their number of files

	WholeDigest  *xxhash.Digest // of the entire source, by which parts know that they belong together
	IndexedBytes int64          // the mean size of a sample if the source is shards with an index, and otherwise 0
	IsFiltered   bool           // the source has applied Where by itself
	DropsColumns bool           // added ones serve only Where, and are not carried over
	IsSharedOut  bool           // the source gives only this part's samples

	LeftOut, Skipped int
	Broken, Guesses  []string
}

// NewIntake starts from the classes that the destination has, if it is appended to.
func NewIntake(ctx context.Context, stores *dataset.Stores, opts *Options, destination dataset.Place, classes []string) *Intake {
	in := &Intake{Ctx: ctx, Opts: opts, Stores: stores, Destination: destination, Job: rand.Text(), WholeDigest: xxhash.New(), Classes: classList{Values: map[string][]byte{}}}
	in.Classes.set(classes)
	return in
}

// Close closes all that was opened.
func (in *Intake) Close() {
	for _, closer := range slices.Backward(in.Closers) {
		_ = closer.Close() // all were only read, or are scratch
	}
}

// RemoveWorkDir is for when no other run will go on from this one.
func (in *Intake) RemoveWorkDir() {
	if in.WorkDir != "" {
		_ = os.RemoveAll(in.WorkDir) // it is in a temporary folder
	}
}

// Warn logs a warning.
func (in *Intake) Warn(format string, args ...any) {
	in.Opts.Logger.Warn(setting.Sprintf(format, args...))
}

// Guess notes, for the summary, what was not stated and had one reading only.
func (in *Intake) Guess(format string, args ...any) {
	const most = 20 // there may be thousands of tables
	if guess := setting.Sprintf(format, args...); len(in.Guesses) < most && !slices.Contains(in.Guesses, guess) {
		in.Guesses = append(in.Guesses, guess)
	}
}

// Decoder returns the decoder for text files, which follows --encoding.
func (in *Intake) Decoder() text.Decoder {
	decoder, _ := text.NewDecoder(in.Opts.Encoding) // the options were checked
	return decoder
}

// ShareOf returns the files that this part reads. With enough of them, each part reads only its own, unless every
// part has to see all values of a class column, or which fields most samples have.
func ShareOf[T any](in *Intake, files []T, describe func(T) (name string, size int64)) (own []T) {
	in.IsSharedOut = in.Opts.Parts > 1 && len(files) >= in.Opts.Parts && in.Opts.ClassColumn == "" && in.Opts.Incomplete != Skip && in.Opts.Incomplete != Fail
	if !in.IsSharedOut {
		return files
	}
	for i, f := range files {
		name, size := describe(f)
		fmt.Fprintln(in.WholeDigest, name, size)
		if i%in.Opts.Parts == in.Opts.Part {
			own = append(own, f)
		}
	}
	return own
}

// Tally counts one kind of trouble, and keeps its first examples.
type Tally struct {
	Count    int
	examples []string
}

// Add counts one more, and describes it.
func (t *Tally) Add(format string, args ...any) {
	const shown = 3
	t.Count++
	if t.Count <= shown {
		t.examples = append(t.examples, setting.Sprintf(format, args...))
	}
}

func (t *Tally) String() string { return strings.Join(t.examples, ", ") }

// Counted gives "1 row has" or "2 rows have". many may be empty for a regular plural.
func (t *Tally) Counted(one, many string) string { return english.Plural(t.Count, one, many) }
