package writer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/media"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/tarshard"
)

// Options configures Pack and Create. The zero value writes shuffled, uncompressed shards of 256 MiB. docs/pack.md
// gives the rules.
type Options struct {
	// ShardSize bounds a shard's tar, headers included and before compression; a larger sample gets a shard to itself.
	// ShardSamples bounds its samples. With neither, ShardSize is 256 MiB.
	ShardSize    int64
	ShardSamples int
	Compression  tarshard.Compression

	// Append adds to the dataset at the destination, and Overwrite replaces it. Without either, a destination that holds
	// anything else is refused.
	Append, Overwrite bool
	// RepeatKeys lets an Append add keys that the dataset has already.
	RepeatKeys bool
	// NoFsync leaves a local destination to the page cache, as tar does. If the machine goes down soon after, the shards
	// may be damaged, which readers report.
	NoFsync bool

	S3 s3.Options
	// Logger takes warnings. nil means slog.Default.
	Logger *slog.Logger

	// The rest is for Pack alone.

	Seed      uint64
	NoShuffle bool
	// From says what the source holds, and Stem where a name with several dots is cut into key and field. The defaults
	// guess.
	From From
	Stem Stem
	// SeparatePictures makes two samples of pictures that share a stem, such as 1.jpg and 1.png, and KeepTogether one.
	// Without either they are one sample where most stems are so, as with masks, and are otherwise refused.
	SeparatePictures, KeepTogether bool
	// IndexDir is where the manifests and indexes of a source of shards are, if not beside them.
	IndexDir string

	// Classes numbers the source's top-level folders in sorted order, and gives each sample its folder's as "cls".
	Classes bool
	// ClassesFrom is a packed dataset, or a file of one name a line, whose classes are the only ones and keep their
	// numbers. It implies Classes where the classes have no other source.
	ClassesFrom string
	// Labels is a table whose rows become the field "json" of the files that they name.
	Labels string
	// These are columns of Labels, or of a source of rows: the one that names the file or is the key, which by default
	// is found by its usual names, and those that become "cls" and "txt".
	KeyColumn, ClassColumn, CaptionColumn string
	// RepeatedRows says what becomes of different rows of Labels for one sample. By default they are refused.
	RepeatedRows RepeatedRows
	// LabelsRoot is what the paths in Labels call the source's folder, if the source has been moved or renamed.
	LabelsRoot string
	// Header names the columns of a CSV or TSV file that has no header. Delimiter is a tab, comma, semicolon or bar.
	// Quotes is "csv" where quotes enclose cells, and "text" where they do not. By default the file has to show each.
	Header            []string
	Delimiter, Quotes string
	// Encoding, such as "gbk", is that of tables, of ClassesFrom and of the names in a zip. Without it they must be
	// UTF-8, or UTF-16 with a byte-order mark.
	Encoding string

	// KeepKeys and Fields, unless nil, are all that is packed. DropKeys are left out. A file's name stands for its key.
	KeepKeys, DropKeys, Fields []string
	// Where, unless empty, is a test of columns that a sample must pass, such as "width >= 512". See docs/columns.md.
	Where string
	// Incomplete says what becomes of a sample that lacks a field which others have. The default is Keep.
	Incomplete Incomplete
	// Check leaves out the samples with a picture that does not decode, or with media that cannot be converted.
	Check bool
	// Resize shrinks pictures whose short side is longer to that. Quality is that of the JPEGs it makes; 0 means 90.
	Resize, Quality int
	// KeepCoordinates lets Resize shrink pictures whose samples seem to have boxes or points in pixels. Those are not scaled.
	KeepCoordinates bool
	// RestartMarkers rewrites JPEGs, pixel for pixel, so that a crop of them decodes faster. It needs libjpeg-turbo.
	RestartMarkers bool
	// VideoSize shrinks videos to that short side, VideoFPS gives them that frame rate, and VideoKeyframes is how far apart
	// their key frames are, by default 16. Any of them, or AudioRate, stores videos as H.264, through the command ffmpeg.
	VideoSize, VideoKeyframes int
	VideoFPS                  float64
	// AudioRate resamples sounds, and the sound of videos.
	AudioRate int
	// Segments names the two columns of Labels that have a start and an end in seconds. Each row is then a sample, which is
	// cut from its file. CutEvery cuts longer sounds and videos into samples of that length instead.
	Segments []string
	CutEvery time.Duration
	// SequenceLength joins the source's documents, each a field "npy" or "NAME.npy", and cuts them into samples of so many tokens.
	SequenceLength int

	// Parts, unless 0, is the number of packs that share the source, and Part says which one this is. It may count from
	// 0 or from 1, as part Parts is part 0. "shardctl index" publishes the whole.
	Part, Parts int
	// TempDir holds a source that has to be read in order, while it is shuffled. The default is os.TempDir.
	TempDir string
	// DryRun works out the result and writes nothing.
	DryRun bool

	// Scanning and then Progress, unless nil, are told the bytes of tar found so far, and those packed so far and in
	// all. Calls never overlap.
	Scanning func(found int64)
	Progress func(done, total int64)
}

// From is a kind of source.
type From string

// The kinds.
const (
	Files  From = "files"  // loose ones, in a folder or an archive
	Shards From = "shards" // WebDataset tars
	Rows   From = "rows"   // tables, a row a sample
)

// Stem is a rule for cutting a file's name.
type Stem string

// The rules.
const (
	FirstDot Stem = "first-dot" // 7.seg.png is the field seg.png of 7, as in webdataset
	LastDot  Stem = "last-dot"  // it is the field png of 7_seg
)

// Incomplete is a way to treat incomplete samples.
type Incomplete string

// The ways.
const (
	Keep Incomplete = "keep"
	Skip Incomplete = "skip"
	Fail Incomplete = "fail"
)

// RepeatedRows is a way to treat several rows for one sample.
type RepeatedRows string

// The ways.
const (
	ListRows RepeatedRows = source.ListRows // every sample's json is a list of its rows, and its txt their captions, one a line
	FirstRow RepeatedRows = source.FirstRow
)

// ErrOptions wraps the errors that are in Options, and not in the source.
var ErrOptions = source.ErrOptions

const (
	maxResize         = 8192
	maxSequenceLength = 1 << 26
)

func (o *Options) complete() error {
	if err := o.check(); err != nil {
		return fmt.Errorf("%w: %w", ErrOptions, err)
	}
	if o.ShardSize == 0 && o.ShardSamples == 0 {
		o.ShardSize = 256 << 20
	}
	o.Compression, o.Logger, o.Quality = cmp.Or(o.Compression, tarshard.None), cmp.Or(o.Logger, slog.Default()), cmp.Or(o.Quality, 90)
	if o.Part == o.Parts {
		o.Part = 0
	}
	if o.Scanning == nil {
		o.Scanning = func(int64) {}
	}
	if o.Progress == nil {
		o.Progress = func(int64, int64) {}
	}
	return nil
}

func (o *Options) forSource() *source.Options {
	return &source.Options{
		Logger: o.Logger, S3: o.S3, IndexDir: o.IndexDir, TempDir: o.TempDir, DryRun: o.DryRun, Scanning: o.Scanning, Part: o.Part, Parts: o.Parts,
		From: string(o.From), Stem: string(o.Stem), SeparatePictures: o.SeparatePictures, Classes: o.Classes, ClassesFrom: o.ClassesFrom, Labels: o.Labels, LabelsRoot: o.LabelsRoot,
		KeyColumn: o.KeyColumn, ClassColumn: o.ClassColumn, CaptionColumn: o.CaptionColumn, Header: o.Header, Delimiter: o.Delimiter, Quotes: o.Quotes, Encoding: o.Encoding,
		RepeatedRows: string(o.RepeatedRows), KeepTogether: o.KeepTogether, KeepCoordinates: o.KeepCoordinates,
		KeepKeys: o.KeepKeys, DropKeys: o.DropKeys, Fields: o.Fields, Where: o.Where, Incomplete: string(o.Incomplete),
		Check: o.Check, Resize: o.Resize, Quality: o.Quality, RestartMarkers: o.RestartMarkers, SequenceLength: o.SequenceLength,
		Segments: o.Segments, CutEvery: o.CutEvery, Settings: media.Settings{VideoSize: o.VideoSize, VideoKeyframes: o.VideoKeyframes, VideoFPS: o.VideoFPS, AudioRate: o.AudioRate},
	}
}

func (o *Options) check() error {
	if err := o.forSource().Validate(); err != nil {
		return err
	}
	switch {
	case o.ShardSize < 0 || o.ShardSamples < 0:
		return errors.New("a shard's size and samples cannot be negative")
	case o.Compression.Extension() == "":
		return fmt.Errorf("unknown compression %q (use none, gzip or zstd)", o.Compression)
	case !slices.Contains([]From{"", Files, Shards, Rows}, o.From):
		return fmt.Errorf("unknown kind of source %q (use files, shards or rows)", o.From)
	case !slices.Contains([]Stem{"", FirstDot, LastDot}, o.Stem):
		return fmt.Errorf("unknown stem rule %q (use first-dot or last-dot)", o.Stem)
	case !slices.Contains([]Incomplete{"", Keep, Skip, Fail}, o.Incomplete):
		return setting.Errorf("{incomplete} takes keep, skip or fail, and not %q", o.Incomplete)
	case o.Append && o.Overwrite:
		return setting.Errorf("{append} and {overwrite} exclude each other")
	case o.SeparatePictures && o.KeepTogether:
		return setting.Errorf("{separate-pictures} and {keep-together} exclude each other")
	case o.RepeatedRows != "" && o.Labels == "":
		return setting.Errorf("{repeated-rows} is about the rows of {labels}, so add that")
	case o.Classes && o.ClassColumn != "":
		return setting.Errorf("{classes} and {class-column} exclude each other")
	case o.Resize < 0 || o.Resize > maxResize:
		return setting.Errorf("{resize} takes a size from 1 to %d", maxResize)
	case o.Quality < 0 || o.Quality > 100 || (o.Quality > 0 && o.Resize == 0):
		return setting.Errorf("{quality} runs from 1 to 100, and goes with {resize}")
	case o.VideoSize < 0 || o.VideoSize == 1 || o.VideoSize > maxResize || o.VideoKeyframes < 0 || !(o.VideoFPS >= 0 && o.VideoFPS <= 1000):
		return setting.Errorf("{video-size} takes a size from 2 to %d, {video-fps} a rate up to 1000, and {video-keyframes} a count", maxResize)
	case o.AudioRate != 0 && (o.AudioRate < sound.MinRate || o.AudioRate > sound.MaxRate):
		return setting.Errorf("{audio-rate} takes a rate from %d to %d", sound.MinRate, sound.MaxRate)
	case o.Segments != nil && (len(o.Segments) != 2 || o.Labels == "" || o.RepeatedRows != ""):
		return setting.Errorf("{segments} takes two columns of {labels}, as in start,end, and no {repeated-rows}")
	case o.CutEvery != 0 && o.CutEvery < 100*time.Millisecond:
		return setting.Errorf("{cut-every} takes a length of 100ms or more")
	case o.SequenceLength < 0 || o.SequenceLength > maxSequenceLength:
		return setting.Errorf("{sequence-length} takes a length from 1 to %d", maxSequenceLength)
	case o.SequenceLength > 0 && (o.Classes || o.ClassesFrom+o.Labels+o.ClassColumn+o.CaptionColumn != ""):
		return setting.Errorf("{sequence-length} joins documents, so it takes no classes or labels")
	case o.Part < 0 || o.Part > o.Parts || o.Parts > catalog.MaxParts:
		return setting.Errorf("{part I/N} takes I from 0 to N, and N up to %d", catalog.MaxParts)
	case o.Parts > 0 && (o.Append || o.Overwrite):
		return setting.Errorf("{part} takes neither {append} nor {overwrite}, as one part could undo another (pack into a new folder)")
	}
	return nil
}

// Result describes what was packed, without what an Append found.
type Result struct {
	Samples int64
	Shards  int
	// Reused counts the shards that an earlier run of the same pack had finished.
	Reused int
	// TarBytes is the shards' size before compression, and Bytes after it. A dry run leaves Bytes 0.
	TarBytes, Bytes int64
	// Fields counts the samples that have each field.
	Fields map[string]int64
	// Classes are the names that "cls" counts through.
	Classes []string

	// LeftOut counts the files that are part of no sample, such as hidden ones.
	LeftOut int
	// Skipped counts the incomplete samples that Skip left out.
	Skipped int
	// Broken has the keys of the samples that Check left out.
	Broken []string

	// Guesses says what was taken without being told, such as the column that names the files.
	Guesses []string

	// Preview is set by a dry run.
	Preview *Preview
}

// Preview shows what a pack would write.
type Preview struct {
	Samples []PreviewSample // the first few
	Shards  []PreviewShard
}

// PreviewSample is a sample's key, and the size of each of its fields.
type PreviewSample struct {
	Key    string           `json:"key"`
	Fields map[string]int64 `json:"fields"`
}

// PreviewShard is a shard to come.
type PreviewShard struct {
	Name     string `json:"name"`
	Samples  int    `json:"samples"`
	TarBytes int64  `json:"tar_bytes"`
}
