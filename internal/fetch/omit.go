package fetch

import (
	"context"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/tarshard"
)

// Omitter returns the field of a sample whose bytes are not needed, or "". The fields that it gets have only their
// names. It is called on many goroutines at once.
type Omitter func(shard *dataset.Shard, chunk int, sample int32, fields []tarshard.Field) string

// SetOmitter has later parts hold omitted fields as empty ones. No load may be running.
func (f *Fetcher) SetOmitter(omitter Omitter) { f.omitter = omitter }

// omit empties the members that are not needed, but only of a plain chunk on a disk. Over the network, each sample's
// other fields would cost a request.
func (l *load) omit(j *job) {
	f, isForBatch := l.fetcher, j.Purpose == ForSamples || j.After != nil
	if f.omitter == nil || !isForBatch || l.shard.Compression != catalog.None || l.shard.IsTable() {
		return
	}
	if isLocal := f.CacheFor(l.shard) == nil && !l.shard.Place.IsRemote(); !isLocal && !f.HasStoredChunk(l.shard, j.Chunk) {
		return
	}
	var fields []tarshard.Field
	for n := range j.table.Len() {
		_, members := j.table.At(n)
		if len(members) == 0 {
			continue
		}
		fields = fields[:0]
		for i := range members {
			fields = append(fields, tarshard.Field{Name: j.table.Field(&members[i])})
		}
		name := f.omitter(l.shard, j.Chunk, int32(n), fields)
		if i := slices.IndexFunc(fields, func(field tarshard.Field) bool { return field.Name == name }); name != "" && i >= 0 {
			members[i].Size, members[i].CRC, j.hasOmitted = 0, catalog.Checksum(0, nil), true
		}
	}
}

// HasOmitted reports whether an empty field of a loaded part may be one that was omitted.
func (p *Part) HasOmitted() bool { return p.hasOmitted }

// Restore reads the bytes of the omitted fields among those of one of the part's samples.
func (p *Part) Restore(ctx context.Context, n int32, fields []tarshard.Field) error {
	whole, err := p.fetcher.Sample(ctx, p.Shard, p.Shard.SampleNumber(p.Chunk, n))
	for i := 0; err == nil && i < len(fields); i++ {
		if len(fields[i].Data) == 0 {
			fields[i].Data, _ = whole.Field(fields[i].Name)
		}
	}
	return err
}
