package reader

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/s3"
)

// Options configures a Reader. The zero value reads shuffled batches of 64 undecoded samples.
type Options struct {
	// BatchSize is the number of samples that each rank takes in a step. The default is 64.
	BatchSize int
	// Rank and WorldSize place this reader in a distributed job. With a WorldSize of 0, both come from torchrun's or
	// Slurm's variables.
	Rank, WorldSize int
	// Tail says what becomes of an epoch's last, short batch. The default is TailKeep.
	Tail Tail
	// Padding says what takes the place of a skipped or filtered sample. The default is PaddingFill.
	Padding Padding

	// BatchBudget, such as {"seconds": 300}, takes the place of BatchSize: a batch holds samples of like lengths, and its
	// rows times its longest length is at most that. The key names a column.
	BatchBudget map[string]float64
	// Pack, such as {"npy": 4096}, fills rows of that many tokens with the documents in that field. They come as the
	// tensors "npy", "npy.positions" and "npy.segments". BatchSize then counts rows, and a batch's Samples are the
	// documents that begin in it. docs/batches.md describes both.
	Pack map[string]int
	// Several fields of Pack lie side by side, and must be equally long in each sample. PackFirst is the one that has the
	// positions and segments, and whose column of lengths the rows are planned from. The default is the first by name.
	PackFirst string
	// TooLong says what becomes of a document that is longer than a row. One field is split by default; several need this
	// setting, if there is such a document.
	TooLong TooLong
	// BatchBy names a column that has one value in each batch. Besides the dataset's own there are "source", a dataset's
	// place in "a::b", and "FIELD.shape" for an array.
	BatchBy string
	// Balance, such as "cls" or "cls:power=0.5", repeats the rare values of a column and thins the common ones. A value's
	// share then goes as its count to the power of 1 - power, and the epoch keeps its length.
	Balance string

	// Seed decides the order and the augmentation.
	Seed uint64
	// NoShuffle reads in stored order.
	NoShuffle bool
	// Lanes is the number of places in the data that all ranks together read at once. The default is 64, and less for
	// Parquet with large row groups.
	Lanes int
	// Window is how far samples are shuffled within a lane, in blocks of about 4 MiB. The default is 1.
	Window int
	// Redeal gives each rank other data in each epoch, at the price of fetching it.
	Redeal bool
	// Repeats delivers each sample so many times in an epoch, close together and each with its own augmentation.
	Repeats int
	// Weights mixes the parts of a source "a::b" in these proportions, in place of joining them. With Pack or BatchBudget
	// they are shares of tokens or of the budget's column, and otherwise of samples.
	Weights []float64

	// KeepKeys, unless nil, narrows the dataset to the samples with these keys. DropKeys leaves samples out.
	KeepKeys, DropKeys []string
	// Where narrows it to the samples whose columns pass a test, such as "width >= 512". See docs/columns.md.
	Where string
	// Split narrows it to one side of a random split, in which SplitVal has ValShare of the samples (default 0.1).
	// The split depends on SplitSeed, and not on Seed.
	Split     Split
	ValShare  float64
	SplitSeed uint64
	// SplitBy says what decides a sample's side. The default is SplitByKey, unless a restored state was split by position.
	SplitBy SplitBy

	// Join names datasets whose fields are added to each sample, by its key. A field in several comes from the last. So
	// does a column that the source lacks.
	Join []string
	// Fields are the fields to deliver, which each sample must have. nil delivers those that it has. Of a table,
	// "json.NAME" delivers "json" with only the columns that are so named.
	Fields []string
	// Image lists the steps that decode each sample's picture into the tensor "image", such as
	// "random-resized-crop=224,flip". The field cls then becomes the tensor "cls". Without it, fields stay bytes.
	Image string
	// Views are more tensors of the same picture, which is decoded once for them all.
	Views []View
	// Geometry adds the tensors "image.geometry" and "image.matrix", and likewise for each view and for "video", which say where in the
	// picture the pixels came from. docs/pictures.md describes them.
	Geometry bool
	// Mask names a field that follows the picture's crops and flips into the tensor "mask", and a view's into "NAME.mask".
	Mask string
	// DType is that of "image": "uint8", "float32", "float16" or "bfloat16". Floats run from 0 to 1, unless normalized.
	// The default is "uint8", or "float32" with the step normalize.
	DType string
	// ChannelsFirst makes "image" [N, channels, height, width], in place of [N, height, width, channels].
	ChannelsFirst bool
	// Mean and Std are for the step normalize: one number, or one a channel. The default is ImageNet's.
	Mean, Std []float32
	// Audio lists the steps that decode each sample's sound, such as "mono,resample=16000,log-mel=80". They give the value
	// and the tensor "audio", float32 [N, frames, channels or bins], with "audio.lengths" and "audio.rate".
	Audio string
	// Noise names the dataset of sounds that the audio step add-noise draws from.
	Noise string
	// Video lists the steps that decode a clip of each sample's video, such as "clip=16:stride=4,random-resized-crop=224".
	// They give the tensors "video", [N, frames, height, width, channels], and "video.frames", which has the frames'
	// numbers. DType, ChannelsFirst, Mean and Std apply to each frame.
	Video string

	// Decode parses fields into Sample.Values by their last extension, under .gz too. cls, index and id are an int64,
	// and txt a string. json and mp are as encoding/json gives them, with json.Number. npy is an Array, and so are
	// npz.NAME and ten.0, ten.1 and so on. wav is a float32 Array of [frames, channels], beside wav.rate.
	Decode bool
	// PadValue fills up the shorter arrays of a batch, but for sound and for those whose tensor has a value of its own in
	// PadValues. There "labels" also stands for labels.npy, and a name that no padded tensor has is an error.
	PadValue  float64
	PadValues map[string]float64
	// Decoders parse fields by extension, such as "flac" or "depth.bin", with or without Decode and in place of it.
	// They run on many samples at once, and own the bytes that they get.
	Decoders map[string]func(data []byte) (any, error)
	// Stages run on each sample, after its picture and its fields are decoded.
	Stages []Stage
	// Collate makes a batch's tensors of its samples' Values, in place of the stacking that Batch.Tensors describes.
	// It runs ahead of the loop, on one batch at a time, and gets the padding too.
	// Where the steps fix no size, pictures are among the Values, and become tensors only in batches of one size.
	Collate func(samples []Sample) (map[string]Array, error)
	// External is for the Python package, whose functions run in other processes.
	External output.External `json:"-"`

	// Device is where tensors go: "cpu" (the default), "cuda:N", or "cuda", which follows LOCAL_RANK.
	Device string
	// DecodeOn is where pictures are decoded and their steps run: "cpu" (the default), or "gpu", which needs a CUDA Device
	// and nvJPEG. GPUDecodeMemory is the device memory that the latter works in (default 1 GiB). See docs/gpu.md.
	DecodeOn        string
	GPUDecodeMemory int64
	// SkipBad turns a bad sample into padding, in place of failing. The run still fails once more than ten samples, and
	// more than MaxBadShare of an epoch's (default 0.1), are bad.
	SkipBad     bool
	MaxBadShare float64

	// CacheDir is a directory, or CacheOff. By default remote shards go to localcache.DefaultDir, and local ones are
	// not cached.
	CacheDir string
	// CacheSize and CacheShared are localcache.Options' MaxBytes and Shared.
	CacheSize   int64
	CacheShared bool
	// CacheDecoded keeps the result of the image steps before the first random one, or else the whole decoded picture, and
	// that of Deterministic stages. It lies in the cache or, with DecodedMemory, in so many bytes of memory besides Memory.
	// No batch changes by it.
	CacheDecoded  bool
	DecodedMemory int64
	// Memory bounds the reader's buffers, in bytes. The default is 1 GiB for every 16 cores, and more if the batches
	// need it, up to half of this rank's share of the container's memory.
	Memory int64
	// Workers is the number of decoders, Connections that of requests at once, and ReadAhead the bytes fetched ahead of
	// need. Each is tuned while running, unless it is set.
	Workers, Connections int
	ReadAhead            int64

	// Epochs, unless 0, says that the run ends after that many epochs, so that nothing is fetched for another.
	Epochs int
	// EpochSteps gives epochs a fixed length, each going on where the last one stopped. Several ranks can read shards
	// without an index only with it.
	EpochSteps int
	// IndexDir is where "shardctl index --out" put the dataset's manifest and indexes.
	IndexDir string
	S3       s3.Options
	// Logger takes warnings, and at level Debug each change of a tuned setting. nil means slog.Default.
	Logger *slog.Logger
	// Trace is a file to write a timeline to, which Perfetto opens. With several ranks, each adds ".rankN" to its stem.
	Trace string
	// MetricsAddress is a HOST:PORT at which to serve Prometheus metrics. Each rank of a node adds its number to the port.
	MetricsAddress string
}

// View is a tensor of pictures besides "image".
type View struct {
	Name string
	// Steps has a list like Options.Image for each picture that is made of a sample. They must give one size.
	Steps []string
	// Stacked gives the tensor a first axis for those pictures, before that of the samples. Several always have one.
	Stacked bool
}

// CacheOff as Options.CacheDir reads without a cache.
const CacheOff = fetch.CacheOff

// Tail says what becomes of an epoch's last samples when they do not fill a batch on every rank.
type Tail string

// The tails.
const (
	TailKeep Tail = "keep" // share them out evenly; a rank that would get none gets one sample of padding
	TailDrop Tail = "drop" // leave them out
	TailPad  Tail = "pad"  // fill every batch up with padding
)

// TooLong says what becomes of a document that is longer than a packed row.
type TooLong string

// The ways to deal with it.
const (
	TooLongSplit    TooLong = "split"    // its parts go in several rows, which may be in different batches
	TooLongTruncate TooLong = "truncate" // its end is left out
	TooLongDrop     TooLong = "drop"     // it is left out, as by Where
)

// Split is a side of a random split.
type Split string

// The sides.
const (
	SplitTrain Split = "train"
	SplitVal   Split = "val"
)

// SplitBy says what decides a sample's side of a split.
type SplitBy string

// The ways to split.
const (
	SplitByPosition SplitBy = "position" // its place in its dataset, which gives exact shares, and changes with an append or repacking
	SplitByKey      SplitBy = "key"      // its key, so that it keeps its side through appends and repacking
)

// Padding says what becomes of the rows of a batch that hold no sample.
type Padding string

// The kinds of padding.
const (
	PaddingFill Padding = "fill" // they are copies of samples of the next steps, so that every batch has its full size
	PaddingDrop Padding = "drop" // they are left out, so that a batch may be shorter, or even have no rows
)

// ErrOptions wraps the errors that Open finds in Options alone.
var ErrOptions = errors.New("bad setting")

const (
	maxBatchSize = 1 << 24
	maxWorldSize = 1 << 20
	maxParallel  = 4096

	defaultValShare = 0.1
)

var tails = map[Tail]order.Tail{TailKeep: order.Keep, TailDrop: order.Drop, TailPad: order.Pad}

// complete fills in the defaults and checks the result.
func (o *Options) complete() (err error) {
	if o.WorldSize == 0 && o.Rank == 0 {
		if o.Rank, o.WorldSize, err = machine.RankFromEnv(); err != nil {
			return err
		}
	}
	o.BatchSize, o.Tail, o.Window = cmp.Or(o.BatchSize, 64), cmp.Or(o.Tail, TailKeep), cmp.Or(o.Window, 1)
	o.MaxBadShare, o.ValShare = cmp.Or(o.MaxBadShare, 0.1), cmp.Or(o.ValShare, defaultValShare)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	var fields []string
	for _, field := range o.Fields {
		fields = append(fields, strings.ToLower(field))
	}
	o.Fields, o.Mask = fields, strings.ToLower(o.Mask)
	if fields != nil && o.Mask != "" && !slices.Contains(fields, o.Mask) {
		o.Fields = append(o.Fields, o.Mask)
	}
	pack := map[string]int{}
	for field, tokens := range o.Pack {
		pack[strings.ToLower(field)] = tokens
	}
	o.Pack, o.PackFirst = pack, strings.ToLower(o.PackFirst)
	if o.PackFirst == "" && len(pack) > 0 {
		o.PackFirst = slices.Min(slices.Collect(maps.Keys(pack)))
	}

	_, knownTail := tails[o.Tail]
	switch {
	case o.BatchSize < 1 || o.BatchSize > maxBatchSize:
		return fmt.Errorf("the batch size must be from 1 to %d", maxBatchSize)
	case o.WorldSize < 1 || o.WorldSize > maxWorldSize || o.Rank < 0 || o.Rank >= o.WorldSize:
		return fmt.Errorf("there is no rank %d in a world size of %d (ranks count from 0)", o.Rank, o.WorldSize)
	case !knownTail:
		return fmt.Errorf("unknown tail %q (use keep, drop or pad)", o.Tail)
	case o.Lanes < 0 || o.Lanes > order.MaxLanes:
		return fmt.Errorf("lanes must be from 1 to %d", order.MaxLanes)
	case o.Repeats < 0 || o.Repeats > order.MaxRepeats:
		return fmt.Errorf("repeats must be from 1 to %d", order.MaxRepeats)
	case o.Window < 1 || o.Window > 1<<20:
		return errors.New("the window must be from 1 to 1048576 blocks")
	case !(o.ValShare > 0 && o.ValShare < 1):
		return errors.New("the validation share must lie between 0 and 1")
	case o.Split != "" && o.Split != SplitTrain && o.Split != SplitVal:
		return fmt.Errorf("unknown split %q (use train or val)", o.Split)
	case o.SplitBy != "" && o.SplitBy != SplitByPosition && o.SplitBy != SplitByKey:
		return fmt.Errorf("unknown way to split %q (use position or key)", o.SplitBy)
	case o.Split == "" && o.ValShare != defaultValShare:
		return setting.Errorf("{val-share} is the share of a split, so choose a side with {split}")
	case o.Padding != "" && o.Padding != PaddingFill && o.Padding != PaddingDrop:
		return fmt.Errorf("unknown padding %q (use fill or drop)", o.Padding)
	case o.Padding == PaddingDrop && o.Tail == TailPad:
		return setting.Errorf("{tail pad} adds the padding that {padding drop} leaves out, so give one of them")
	case o.DecodedMemory > 0 && !o.CacheDecoded:
		return setting.Errorf("{decoded-memory} is the budget of {cache-decoded}, so add that")
	case !(o.MaxBadShare > 0 && o.MaxBadShare <= 1):
		return errors.New("the share of bad samples must lie above 0 and be at most 1")
	case slices.Contains(o.Fields, ""):
		return errors.New("a field's name is empty")
	case min(o.Memory, o.CacheSize, o.DecodedMemory, o.ReadAhead) < 0 || min(o.Epochs, o.EpochSteps) < 0:
		return errors.New("sizes and counts cannot be negative")
	case min(o.Workers, o.Connections) < 0 || max(o.Workers, o.Connections) > maxParallel:
		return fmt.Errorf("workers and connections must be from 1 to %d", maxParallel)
	}
	return nil
}
