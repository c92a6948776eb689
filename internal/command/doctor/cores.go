package doctor

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/reader"
)

func (e *exam) usesGPU() bool { return strings.HasPrefix(e.Reader.Device, "cuda") }

func (e *exam) workers() int {
	if e.Reader.Workers > 0 {
		return min(e.Reader.Workers*e.Ranks, e.machine.Cores)
	}
	return e.machine.Cores
}

// bytesOptions reads a copy whole, in one process, and leaves its fields as they are.
func (e *exam) bytesOptions() reader.Options {
	return reader.Options{
		BatchSize: min(e.Reader.BatchSize, len(e.local.samples)), WorldSize: 1, Fields: e.Reader.Fields, Workers: e.workers(),
		CacheDir: reader.CacheOff, SkipBad: true, MaxBadShare: 1, Logger: quiet,
	}
}

// decodingOptions adds the work that the user's reader does on the host.
func (e *exam) decodingOptions() reader.Options {
	opts := e.bytesOptions()
	asked := e.Reader
	opts.Image, opts.Mask, opts.Decode, opts.Logger = asked.Image, asked.Mask, asked.Decode, asked.Logger
	opts.Views, opts.Audio, opts.Noise, opts.Video = asked.Views, asked.Audio, asked.Noise, asked.Video
	if opts.Video != "" {
		opts.BatchSize = 1
	} else if opts.Image+opts.Audio != "" { // small batches, so that a short time holds several
		opts.BatchSize = min(opts.BatchSize, max(16, 2*opts.Workers))
	}
	if e.usesGPU() && opts.Image != "" { // which gets bytes, and converts them itself
		opts.Image = decode.Unnormalized(opts.Image)
	} else {
		opts.DType, opts.ChannelsFirst, opts.Mean, opts.Std = asked.DType, asked.ChannelsFirst, asked.Mean, asked.Std
	}
	return opts
}

func (e *exam) decodes() bool {
	return e.Reader.Image+e.Reader.Audio+e.Reader.Video != "" || e.Reader.Views != nil || e.Reader.Decode
}

func (e *exam) measureCores(ctx context.Context) (err error) {
	e.cores.asBytes = map[catalog.Compression]float64{}
	for _, compression := range compressions {
		if e.cores.asBytes[compression], err = e.readCopy(ctx, string(compression), e.bytesOptions(), 0); err != nil {
			return err
		}
	}
	e.cores.asBytes[tableRows] = min(e.cores.asBytes[catalog.None], float64(e.machine.Cores)/e.local.rowSeconds)
	e.cores.asAsked = e.cores.asBytes[catalog.None]
	if e.decodes() {
		began, cpu := time.Now(), cpuSeconds()
		e.cores.asAsked, err = e.readCopy(ctx, string(catalog.None), e.decodingOptions(), 0)
		e.cores.coresUsed = (cpuSeconds() - cpu) / time.Since(began).Seconds()
	}
	if err == nil && e.Reader.CacheDecoded {
		e.cores.firstEpoch = e.cores.asAsked
		e.cores.asAsked, err = e.readDecodedCache(ctx, e.decodingOptions())
	}
	return err
}

// readDecodedCache is the rate once the decoded cache has been filled.
func (e *exam) readDecodedCache(ctx context.Context, opts reader.Options) (float64, error) {
	opts.CacheDecoded, opts.DecodedMemory = true, defaultMemory
	const warmEpochs = 3 // crops of a large JPEG need it at several sizes
	return e.readCopy(ctx, string(catalog.None), opts, warmEpochs)
}

// readCopy returns the rate of reading a copy at full speed, after its first batch and so many epochs.
func (e *exam) readCopy(ctx context.Context, name string, opts reader.Options, warmEpochs int) (float64, error) {
	const minBatches = 8 // well over those that may lie ready when the clock starts
	r, err := reader.Open(ctx, filepath.Join(e.scratch, name), opts)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	var began time.Time
	for samples, batches := 0, 0; ; {
		for batch, err := range r.Epoch(ctx) {
			switch {
			case err != nil:
				return 0, err
			case batch.Epoch < warmEpochs:
			case began.IsZero():
				began, e.cores.uploadBytes = time.Now(), max(e.cores.uploadBytes, uploadBytes(batch))
			default:
				samples, batches = samples+len(batch.Samples), batches+1
				if batches >= minBatches && time.Since(began) >= e.time(probeShare) {
					return float64(samples) / time.Since(began).Seconds(), nil
				}
			}
		}
	}
}

func uploadBytes(batch *reader.Batch) (bytes int) {
	for _, tensor := range batch.Tensors {
		bytes += len(tensor.Data)
	}
	return bytes / len(batch.Samples)
}

func (e *exam) addCoreStages(context.Context) error {
	compression, cores := e.local.compression, plural(e.machine.Cores, "core")
	decompress := Stage{Name: decompressStage, Kind: CPU, Note: "the shards are not compressed"}
	if compression != catalog.None {
		decompress.Ceiling, decompress.Note = e.cores.asBytes[compression], fmt.Sprintf("%s, on %s", compression, cores)
	}
	decode := Stage{Name: decodeStage, Kind: CPU, Note: "fields stay bytes"}
	if e.decodes() {
		decode.Ceiling, decode.Note = e.cores.asAsked, "with "+plural(e.workers(), "worker")
	}
	if e.Reader.Image != "" && e.cores.coresUsed < float64(e.workers())/2 {
		decode.Note += fmt.Sprintf(", which got only %.1f cores (are other processes busy?)", e.cores.coresUsed)
	}
	if e.cores.firstEpoch > 0 {
		decode.Note += fmt.Sprintf(", from the decoded cache; %s in the epoch that fills it", number(e.cores.firstEpoch))
	}
	decompress.Counts, decode.Counts = decompress.Ceiling > 0, decode.Ceiling > 0
	all := Stage{Name: coresStage, Kind: CPU, Ceiling: e.cores.with(e.cores.asAsked, compression), Counts: true, Note: "decompression, decoding, checksums and batching, on " + cores}
	all.Ceiling = min(all.Ceiling, e.cores.asBytes[compression])
	e.Stages = append(e.Stages, decompress, decode, all)
	return nil
}

func (e *exam) measureTransfer(ctx context.Context) error {
	stage := Stage{Name: transferStage, Kind: Transfer, Note: "batches stay on the host"}
	if e.usesGPU() && e.cores.uploadBytes > 0 {
		const maxCopyBytes = 64 << 20
		rate, err := measureUploadRate(ctx, e.Reader.Device, min(e.cores.uploadBytes*e.Reader.BatchSize, maxCopyBytes), e.time(probeShare))
		if err != nil {
			return err
		}
		stage.Ceiling, stage.Counts = float64(e.Ranks)*rate/float64(e.cores.uploadBytes), true
		stage.Note = fmt.Sprintf("%s/s to %s, %s a sample", bytesText(rate), e.Reader.Device, bytesText(float64(e.cores.uploadBytes)))
	}
	e.Stages = append(e.Stages, stage)
	return nil
}

// measureUploadRate returns the bytes a second of copying a buffer again and again.
func measureUploadRate(ctx context.Context, name string, size int, duration time.Duration) (float64, error) {
	device, err := gpuupload.Open(name)
	if err != nil {
		return 0, err
	}
	defer device.Close()
	buffer, err := device.Alloc(size)
	if err != nil {
		return 0, err
	}
	defer buffer.Free() //nolint:errcheck // nothing is lost with it
	began, copies := time.Now(), 0
	for ; copies < 2 || time.Since(began) < duration; copies++ {
		for _, step := range []func() error{ctx.Err, func() error { return buffer.Upload(size) }, buffer.Wait, buffer.Recycle} {
			if err := step(); err != nil {
				return 0, err
			}
		}
	}
	return float64(copies*size) / time.Since(began).Seconds(), nil
}
