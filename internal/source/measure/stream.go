package measure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/tarshard"
)

// Of a large field, only the start and the end are held. Formats keep their headers there.
const headBytes, tailBytes = maxJSONBytes, 1 << 20

// Sample measures a whole sample.
func (b *Builder) Sample(sample tarshard.Sample) {
	for _, field := range sample.Fields {
		b.Field(field.Name, int64(len(field.Data)), field.Data)
	}
	b.EndSample(sample.Key)
}

// Shard measures the samples of a shard as it is stored, in little memory.
func (b *Builder) Shard(stored io.Reader) error {
	scanner, err := tarshard.NewScanner(stored)
	if err != nil {
		return err
	}
	defer scanner.Close()
	var buffer []byte
	for {
		key, err := scanner.NextFunc(func(_, name string, size int64, content io.Reader) (err error) {
			buffer = buffer[:0]
			switch {
			case Reads(name) && size > headBytes+tailBytes:
				return b.largeField(name, size, content)
			case Reads(name):
				buffer = slices.Grow(buffer, int(size))[:size]
				_, err = io.ReadFull(content, buffer)
			}
			b.Field(name, size, buffer)
			return err
		})
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		b.EndSample(key)
	}
}

// largeField measures a copy whose middle is pages that were never touched, and so take no memory. Videos and
// compressed sound are held whole, since their length may show only in their packets.
func (b *Builder) largeField(name string, size int64, content io.Reader) error {
	data, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	_, err = io.ReadFull(content, data[:headBytes])
	if err == nil && isSoundOrVideo(name) && sound.NeedsMiddle(data) {
		_, err = io.ReadFull(content, data[headBytes:size-tailBytes])
	} else if err == nil {
		_, err = io.CopyN(io.Discard, content, size-headBytes-tailBytes)
	}
	if err == nil {
		_, err = io.ReadFull(content, data[size-tailBytes:])
	}
	b.Field(name, size, data)
	return errors.Join(err, unix.Munmap(data))
}

// Save writes the columns beside the shard's index.
func (b *Builder) Save(ctx context.Context, index dataset.Place, shard *catalog.Shard) error {
	if int64(b.Samples) != shard.Samples {
		return fmt.Errorf("%s: %d samples were measured, and its index lists %d", shard.Name, b.Samples, shard.Samples)
	}
	b.Column(columns.ID{Name: columns.Key, Kind: columns.Text}) // even without samples
	data, err := b.Encode(shard.Digest)
	if err != nil {
		return err
	}
	return index.Put(ctx, shard.ColumnsName(), data)
}
