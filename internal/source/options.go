package source

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/source/media"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/s3"
)

// Options are those of writer.Options that concern reading. They are documented there.
type Options struct {
	Logger   *slog.Logger
	S3       s3.Options
	Scanning func(found int64)

	From, Stem, Incomplete, IndexDir, TempDir, ClassesFrom, Labels, LabelsRoot string
	KeyColumn, ClassColumn, CaptionColumn, Delimiter, Quotes, Encoding, Where  string
	RepeatedRows                                                               string
	KeepTogether, KeepCoordinates                                              bool
	Header, KeepKeys, DropKeys, Fields                                         []string
	DryRun, SeparatePictures, Classes, Check, RestartMarkers                   bool
	Part, Parts, Resize, Quality, SequenceLength                               int
	Segments                                                                   []string
	CutEvery                                                                   time.Duration
	media.Settings
}

// The values of From, Stem, Incomplete and RepeatedRows that sources act on.
const (
	Shards   = "shards"
	Rows     = "rows"
	FirstDot = "first-dot"
	Keep     = "keep"
	Skip     = "skip"
	Fail     = "fail"
	ListRows = "list"
	FirstRow = "first"
)

// ErrOptions marks an error in the options, and not in the source.
var ErrOptions = errors.New("bad setting")

// NamesColumns reports whether any option is set that only a table can use.
func (o *Options) NamesColumns() bool {
	return o.KeyColumn+o.ClassColumn+o.CaptionColumn+o.LabelsRoot+o.Delimiter+o.Quotes != "" || o.Header != nil
}

// Validate refuses a bad format of tables, or a bad Where.
func (o *Options) Validate() error {
	if _, err := text.NewDecoder(o.Encoding); err != nil {
		return err
	}
	switch {
	case !slices.Contains([]string{"", "\t", ",", ";", "|"}, o.Delimiter):
		return setting.Errorf("{delimiter} takes tab , ; or |, and not %q", o.Delimiter)
	case !slices.Contains([]string{"", ListRows, FirstRow}, o.RepeatedRows):
		return setting.Errorf("{repeated-rows} takes list or first, and not %q", o.RepeatedRows)
	case !slices.Contains([]string{"", table.QuotesAsCSV, table.QuotesAsText}, o.Quotes):
		return setting.Errorf("{quotes} takes csv or text, and not %q", o.Quotes)
	}
	_, err := where.Parse(o.Where)
	return err
}

// Packs reports whether Fields lets a field be packed.
func (o *Options) Packs(field string) bool {
	return o.Fields == nil || slices.ContainsFunc(o.Fields, func(wanted string) bool { return strings.EqualFold(wanted, field) })
}
