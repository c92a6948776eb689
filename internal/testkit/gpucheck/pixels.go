//go:build cuda

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/gpudecode"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
)

// comparePixels holds --decode-on gpu against the host, on the photos in the folder or else on drawn ones.
func comparePixels(device gpuupload.Device, count int) (err error) {
	folder := "photos"
	if entries, _ := os.ReadDir(folder); len(entries) == 0 {
		folder = ""
	}
	photos, err := pictures.Load(folder, count)
	if err != nil {
		return err
	}
	r, err := gpudecode.Open(device, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	fmt.Println(r.Backend())
	const kept = "resize=256,random-resized-crop=224:filter=random,flip,"
	for _, check := range []struct {
		what      string
		views     []string
		cache     decode.Cache
		tolerance float64
	}{
		{"the steps, from the same pixels", []string{kept + "rand-augment=m9-mstd0.5-inc1", kept + "color-jitter=0.4/0.4/0.2/0.1,blur=0.1..2", kept + "trivial-augment"}, gpudecode.EmptyCache{}, gpudecode.StepsTolerance},
		{"nvJPEG and a resize", []string{"resize=256,center-crop=224", "random-resized-crop=224,flip", "random-resized-crop=224:scale=0.9..1:filter=bicubic"}, nil, gpudecode.DecodeTolerance},
	} {
		var all []float64
		total, left := 0.0, 0
		for n, photo := range photos {
			differences, err := r.Compare(device, photo, check.views, uint64(n), check.cache)
			if errors.Is(err, decode.ErrNeedsHost) || errors.Is(err, gpudecode.ErrRefused) {
				left++
			} else if err != nil {
				return err
			}
			all = append(all, differences...)
		}
		if len(all) == 0 {
			return fmt.Errorf("%s: the GPU took none of the pictures", check.what)
		}
		for _, difference := range all {
			total += difference
		}
		mean := total / float64(len(all))
		fmt.Printf("pixels, %s: %.2f levels from the host's on average and %.2f in the worst of %d views; %d files were left to the host\n", check.what, mean, slices.Max(all), len(all), left)
		if mean > check.tolerance {
			return fmt.Errorf("%s: more than the %v levels that are allowed", check.what, check.tolerance)
		}
	}
	return nil
}
