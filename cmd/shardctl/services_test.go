package main

import (
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
)

func TestPackIndexAndUnpackOnOtherServices(t *testing.T) {
	files := fixture.Random(1, 12, 100)
	source := files.Write(t)
	for name, quirk := range s3server.Quirks {
		t.Run(name, func(t *testing.T) {
			s3server.Quirky(t, quirk)
			const packed = "s3://datasets/all/train"
			for _, part := range []string{"0/2", "1/2"} {
				shardctl(t, "pack", source, packed, "--part", part, "--shard-samples", "2")
			}
			for range 2 { // the first publishes the parts, and the second goes by the listing
				check.Equal(t, shardctl(t, "index", packed, "--json")[0].Samples, 12)
			}
			shardctl(t, "index", packed, "--export", "open_clip")
			out := t.TempDir()
			shardctl(t, "unpack", packed, out)
			check.Equal(t, fixture.Read(t, out), files)
			start(t, "info", "s3://datasets/all").expectFailure(t, "it holds datasets, such as train", "as in "+packed)
		})
	}
}
