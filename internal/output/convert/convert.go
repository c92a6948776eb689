// Package convert settles how decoded pictures and frames become the numbers of their tensor.
package convert

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Options are those of reader.Options with the same names.
type Options struct {
	DType         string
	ChannelsFirst bool
	Mean, Std     []float32
}

// For returns the conversion of pictures that come from those steps, but for its sizes and erasures.
func (c Options) For(steps *decode.Steps) (gpuupload.Pictures, error) {
	result := gpuupload.Pictures{Rows: 1, Height: 1, Width: 1, Channels: steps.Channels(), DType: cmp.Or(c.DType, "uint8"), ChannelsFirst: c.ChannelsFirst}
	if !steps.Normalizes() {
		return result, nil
	}
	result.DType, result.Mean, result.Std = cmp.Or(c.DType, "float32"), [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225} // ImageNet's
	if result.Channels == 1 {
		result.Mean, result.Std = [3]float32{0.449}, [3]float32{0.226}
	}
	if (c.Mean != nil && steps.Mean != nil) || (c.Std != nil && steps.Std != nil) {
		return result, setting.Errorf("the step normalize has its own mean or deviation, so leave out {mean} and {std}")
	}
	mean, std := slices.Concat(c.Mean, steps.Mean), slices.Concat(c.Std, steps.Std)
	for into, given := range map[*[3]float32][]float32{&result.Mean: mean, &result.Std: std} {
		if len(given) > 1 && len(given) != result.Channels {
			return result, fmt.Errorf("%v is neither one number nor one for each of the %d channels", given, result.Channels)
		}
		copy(into[:result.Channels], slices.Repeat(given, result.Channels))
	}
	if slices.Contains(std, 0) {
		return result, errors.New("a standard deviation must be above 0")
	}
	return result, nil
}
