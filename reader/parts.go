package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/announce"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/audio"
	"github.com/shardctl/shardctl/internal/output/video"
	"github.com/shardctl/shardctl/internal/pipeline"
	"github.com/shardctl/shardctl/internal/pipeline/metrics"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/supply/indexed"
	"github.com/shardctl/shardctl/internal/supply/joined"
	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// parts are what Open wires together from the options.
type parts struct {
	opts     Options
	source   supply.Config
	supply   supply.Supply
	indexed  *indexed.Supply // under supply, or nil without an index
	joins    *joined.Joins   // nil without Options.Join
	pipeline pipeline.Config
	metrics  *metrics.Server // nil unless they are served

	usesColumns      bool
	noise            *Reader       // nil without Options.Noise
	video            *video.Output // nil without Options.Video
	deviceUsers      []output.DeviceUser
	decoded          *output.DecodedCache // nil unless there is one
	stopDecodedWaits context.CancelFunc
	hasAnnouncedSize bool
	batchSamples     int64 // on average, where batches are planned
}

func (p *parts) open(ctx context.Context, source string) error {
	o, host := &p.opts, machine.Read()
	sources := []string{source}
	err := o.complete()
	if len(o.Weights) > 0 {
		sources = dataset.Split(source)
		if len(sources) != len(o.Weights) {
			err = fmt.Errorf("there are %d weights for %d datasets (join the datasets with ::)", len(o.Weights), len(sources))
		}
	}
	var outputs *outputs
	if err == nil {
		outputs, err = newOutputs(o)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrOptions, err)
	}
	device, err := gpuupload.Open(o.Device)
	if err != nil {
		return err
	}
	budget := tuning.NewBudget(o.Memory, host)
	p.pipeline = pipeline.Config{
		Env: output.Env{Pool: &output.Pool{Device: device}, Budget: &budget}, Outputs: outputs.list,
		Announce: func(ctx context.Context, planned func() supply.Position) {
			announce.Run(ctx, &p.source, p.supply, planned)
		},
		LosesRows: o.SkipBad || outputs.stages.HasFilter(), DropsPadding: o.Padding == PaddingDrop, Epochs: o.Epochs, Host: host, Log: o.Logger, Started: o.External.Started, Prepare: o.External.Prepare,
		Tuner: tuning.New(tuning.Settings{Workers: o.Workers, Connections: o.Connections, ReadAhead: o.ReadAhead}, host.CoresPerRank(), host.Ranks),
	}
	p.deviceUsers = outputs.deviceUsers()
	for _, user := range p.deviceUsers {
		if err := user.Open(device); err != nil {
			return err
		}
	}
	if o.collates() {
		p.pipeline.Collate, p.pipeline.CollatesAtOnce = outputs.collate, o.External.Collate != nil && !o.External.CollatesInOrder
	}
	if err := p.startReporting(); err != nil {
		return err
	}
	ctx = retry.WithMeter(ctx, &p.pipeline.Meters.Unassigned)
	if err := p.openDatasets(ctx, sources, outputs); err != nil {
		return err
	}
	if err := p.openSupply(ctx, outputs); err != nil {
		return err
	}
	p.video = mediaOf[*video.Output](outputs)
	if o.Noise != "" {
		if err := p.openNoise(ctx, mediaOf[*audio.Output](outputs).Noises); err != nil {
			return err
		}
	}
	p.pipeline.KeepsStored = o.External.KeepsStored
	p.pipeline.Supply, p.pipeline.Link, p.pipeline.Required = p.supply, p.source.Fetcher, outputs.require(p.described())
	if err := p.planMemory(); err != nil {
		return err
	}
	return p.openDecodedCache(outputs.cached)
}

// startReporting opens the trace and the metrics' port, where they are asked for.
func (p *parts) startReporting() (err error) {
	o := &p.opts
	if path := o.Trace; path != "" {
		if extension := filepath.Ext(path); o.WorldSize > 1 {
			path = fmt.Sprintf("%s.rank%d%s", strings.TrimSuffix(path, extension), o.Rank, extension)
		}
		if p.pipeline.Trace, err = trace.Create(path, o.Rank); err != nil {
			return err
		}
	}
	if o.MetricsAddress == "" {
		return nil
	}
	if p.metrics, err = metrics.Serve(o.MetricsAddress, o.Rank, p.pipeline.Host.LocalRank); errors.Is(err, metrics.ErrAddress) {
		return fmt.Errorf("%w: %w", ErrOptions, err)
	} else if err == nil {
		p.metrics.Update(Stats{}.measures(), false)
	}
	return err
}

func (p *parts) planMemory() error {
	batch := tuning.BatchSize{Rows: cmp.Or(p.batchSamples, int64(p.opts.BatchSize)), Workers: int64(p.opts.Workers), TakesOneWorker: p.pipeline.CollatesAtOnce}
	if samples := p.supply.Len(); samples > 0 && p.opts.Tail != TailPad {
		batch.Rows = min(batch.Rows, samples)
	}
	for _, d := range p.source.Datasets {
		var samples, bytes int64
		for _, shard := range d.Shards {
			samples, bytes = samples+shard.Samples, bytes+shard.TarSize
		}
		batch.SampleBytes = max(batch.SampleBytes, bytes/max(1, samples))
	}
	for _, o := range p.pipeline.Outputs {
		cost := o.Cost(batch.SampleBytes)
		batch.RowBytes, batch.WorkerBytes = batch.RowBytes+cost.Bytes, batch.WorkerBytes+cost.WorkerBytes
	}
	if p.opts.External.WorksOnSamples() { // another process gets many small samples at a time, and the next wait ready
		p.pipeline.RowsPerWorker = rowsPerWorker(batch, p.pipeline.Outputs)
	}
	if err := p.pipeline.Budget.Plan(batch); err != nil {
		return err
	}
	return p.supply.Fit(p.pipeline.Budget)
}

func rowsPerWorker(batch tuning.BatchSize, outputs []output.Output) int {
	const bytesAtOnce, usualCompression = 1 << 20, 16
	sample, most := batch.SampleBytes+batch.RowBytes+batch.WorkerBytes, int64(64)
	if slices.ContainsFunc(outputs, func(o output.Output) bool { return o.Cost(0).IsSlow }) {
		sample, most = sample+usualCompression*batch.SampleBytes, 16
	}
	return int(min(max(2, bytesAtOnce/(sample+1)), most))
}

func (p *parts) openDecodedCache(outputs []output.Cacher) error {
	if len(outputs) == 0 {
		return nil
	}
	if p.opts.DecodedMemory == 0 && p.source.Fetcher.Cache() == nil {
		return setting.Errorf("{cache-decoded} needs {cache DIR}, or {decoded-memory SIZE}")
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.decoded, p.stopDecodedWaits = output.NewDecodedCache(ctx, &p.source, p.opts.DecodedMemory), cancel
	for _, o := range outputs {
		o.UseCache(p.decoded)
		if needer, ok := o.(output.Needer); ok && p.source.Needs == nil {
			p.source.Needs = needer.Needs()
		}
	}
	return nil
}

// planDecodedCache leaves the shards their room in the cache during the first epoch. It also says once how much the
// decoded cache will need, as soon as a batch shows that.
func (p *parts) planDecodedCache(batch *pipeline.Batch) {
	samples, stored := p.source.ShareOfRank(p.supply.Len(), batch.Bytes/int64(len(batch.Faults)))
	var unfetched int64
	if meter := p.pipeline.Meters.Traffic(batch.Start.Epoch); p.pipeline.Meters.IsFirst() && meter.CacheMisses > 0 {
		left := stored*33/32 - meter.Bytes // with the indexes
		unfetched = left * 9 / 8 /* in whole disk blocks */ * int64(min(p.pipeline.Host.Ranks, p.opts.WorldSize))
	}
	p.decoded.Unfetched.Store(unfetched)
	if !p.hasAnnouncedSize && batch.Cache.Bytes > 0 {
		p.hasAnnouncedSize = true
		p.decoded.Announce(float64(batch.Cache.Bytes)/float64(len(batch.Faults)), samples, p.supply.Len() >= 0)
	}
}

// close calls stop first, which must end the pipeline.
func (p *parts) close(stop func()) (err error) {
	if p.decoded != nil { // results are still written while closing, but another process must not hold that up
		time.AfterFunc(250*time.Millisecond, p.stopDecodedWaits)
	}
	stop()
	// Wait for the downloads first: one may still have results to write to the decoded cache.
	if p.source.Fetcher != nil {
		err = p.source.Fetcher.Close()
	}
	if p.decoded != nil {
		p.decoded.Close()
	}
	if p.noise != nil {
		err = errors.Join(err, p.noise.Close())
	}
	for _, user := range p.deviceUsers {
		err = errors.Join(err, user.Close())
	}
	if p.pipeline.Pool != nil {
		err = errors.Join(err, p.pipeline.Pool.Close())
	}
	return errors.Join(err, p.pipeline.Trace.Close(), p.metrics.Close(), p.joins.Close())
}
