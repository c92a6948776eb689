package picture

import (
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/tarshard"
)

// FileOf picks a sample's picture as the output does, for a caller that decodes it by itself.
func FileOf(sample tarshard.Sample, steps *decode.Steps) (decode.File, error) {
	return new(Output).pictureFor(steps, &output.Sample{Sample: sample})
}
