package reader

import (
	"context"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/audio"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// openNoise opens Options.Noise with a reader of its own, which is only asked for single samples.
func (p *parts) openNoise(ctx context.Context, noises *audio.Noises) (err error) {
	o := &p.opts
	p.noise, err = Open(ctx, o.Noise, Options{BatchSize: 1, WorldSize: 1, S3: o.S3, CacheDir: o.CacheDir, CacheSize: o.CacheSize, CacheShared: o.CacheShared, Logger: o.Logger})
	if err == nil {
		err = p.noise.prepareLookup()
	}
	if err != nil {
		return setting.Errorf("{noise}: %w", err)
	}
	noises.Count = p.noise.Len()
	noises.Room.Store(p.pipeline.Budget.Memory / 8)
	noises.Sample = func(b *output.Batch, position int64) (tarshard.Sample, error) {
		sample, _, err := p.noise.lookup.At(b.Context(), position)
		return sample, err
	}
	return nil
}
