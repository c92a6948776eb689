package doctor

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/tarshard"
)

// decodingAt is the ceilings with decoding at another rate.
func (e *exam) decodingAt(rate float64) ceilings {
	return onCores(e.cores.with(rate, e.local.compression))
}

// adviseOnCores tries each remedy on the copy.
func (e *exam) adviseOnCores(ctx context.Context) error {
	if e.decodes() && e.workers() < e.machine.Cores {
		opts := e.decodingOptions()
		opts.Workers = e.machine.Cores
		rate, err := e.readCopy(ctx, string(catalog.None), opts, 0)
		if err != nil {
			return err
		}
		e.addAdviceIfItHelps("Decode on all the cores.", e.Command("read", "--workers", strconv.Itoa(max(1, e.machine.Cores/e.Ranks))), e.decodingAt(rate))
	}
	if err := e.adviseDecodedCache(ctx); err != nil {
		return err
	}
	enough := e.allowedRate(onCores(unlimited))
	cores := int(math.Ceil(float64(e.workers()) * enough / e.currentRate()))
	if e.Needed == 0 || cores <= e.machine.Cores {
		cores, enough = 2*e.machine.Cores, min(enough, 2*e.currentRate())
	}
	text := fmt.Sprintf("Give the job about %d cores where it has %d, and measure again.", cores, e.machine.Cores)
	e.addAdvice(Advice{Text: text, Command: e.Command("doctor", "--workers", strconv.Itoa(min(4096, max(1, cores/e.Ranks)))), Rate: enough, AtMost: true}, nil)
	return nil
}

// sideFor is the short side that leaves the steps their usual margin, as 256 does for crops of 224. It is 0 where the
// steps keep a picture's own size.
func sideFor(text string) int {
	steps, err := decode.ParseSteps(text)
	if err != nil {
		return 0
	}
	shape, _ := steps.FixedShape()
	side := shape.Width * 256 / 224
	for _, match := range stepSize.FindAllStringSubmatch(text, -1) {
		named, _ := strconv.Atoi(match[2])
		side = max(side, named)
	}
	return side
}

// adviseDecodedCache tries the decoded cache.
func (e *exam) adviseDecodedCache(ctx context.Context) error {
	samples, _ := e.dataset.Totals()
	if e.Reader.CacheDecoded || e.Reader.Image == "" || e.Reader.Mask != "" || !e.dataset.Indexed {
		return nil
	}
	steps, err := decode.ParseSteps(e.decodingOptions().Image)
	if err != nil {
		return err
	}
	var each float64
	if kept, err := steps.Split(); err == nil {
		each = float64(kept.TypicalBytes())
	} else {
		each = e.local.decodedBytes(steps)
	}
	bytes := each * float64(samples) * float64(e.Ranks) / float64(e.Reader.WorldSize)
	if bytes > float64(e.Fit.CacheRoom) {
		return nil
	}
	rate, err := e.readDecodedCache(ctx, e.decodingOptions())
	if err != nil {
		return err
	}
	text := "Keep the decoded pictures, which helps from the second epoch on."
	if bytes > 0 {
		text += fmt.Sprintf(" They take about %s.", bytesText(bytes))
	}
	if bytes > float64(e.Fit.RAM) {
		text += fmt.Sprintf(" The cache's disk must then read %s/s.", bytesText(each*e.allowedRate(e.decodingAt(rate))))
	}
	e.addAdviceIfItHelps(text, e.Command("read", "--cache-decoded", "--cache", e.Fit.CacheDir), e.decodingAt(rate))
	return nil
}

// decodedBytes is what a sample's pictures take at their full size, on average.
func (s *localCopy) decodedBytes(steps *decode.Steps) (mean float64) {
	for _, sample := range s.samples {
		for _, field := range sample.Fields {
			if origin, err := steps.OriginOf(field.Data); err == nil {
				mean += float64(steps.Bytes(decode.Shape(origin.Shape))) / float64(len(s.samples))
			}
		}
	}
	return mean
}

// adviseShrinking tries storing smaller pictures, which spares the link and the disks as well as the cores.
func (e *exam) adviseShrinking(ctx context.Context) error {
	const minSamples = 16
	side := sideFor(e.Reader.Image)
	if side == 0 || e.Reader.Mask != "" || e.Reader.CacheDecoded {
		return nil
	}
	steps, err := decode.ParseSteps(fmt.Sprint("resize=", side))
	if err != nil {
		return nil // the side is past the steps' limit
	}
	var shrunk []tarshard.Sample
	var before, after int64
	decoder, began := decode.NewDecoder(steps, quiet), time.Now()
	for _, sample := range e.local.samples {
		if len(shrunk) >= minSamples && time.Since(began) > e.time(probeShare) {
			break
		}
		sample.Fields = slices.Clone(sample.Fields)
		for i, field := range sample.Fields {
			if decode.IsImageField(field.Name) {
				sample.Fields[i].Data = shrink(steps, decoder, field.Data)
			}
			before += tarshard.FieldSize(sample.Key, field.Name, int64(len(field.Data)))
			after += tarshard.FieldSize(sample.Key, field.Name, int64(len(sample.Fields[i].Data)))
		}
		shrunk = append(shrunk, sample)
	}
	size := float64(after) / float64(before)
	if size > 1-tolerance {
		return nil
	}
	if _, err := e.writeCopy(ctx, "shrunk", catalog.None, shrunk); err != nil {
		return err
	}
	rate, err := e.readCopy(ctx, "shrunk", e.decodingOptions(), 0)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("Shrink the pictures once, to %.0f%% of their bytes. Small crops then have less detail.", 100*size)
	e.addAdviceIfItHelps(text, e.Command("pack", "DEST", "--resize", strconv.Itoa(side)), e.fetching(size, onCores(rate)))
	return nil
}

// shrink returns a picture as it is if it is small already, or does not decode.
func shrink(steps *decode.Steps, decoder *decode.Decoder, data []byte) []byte {
	const quality = 90
	_ = routine.Recover(func() error {
		origin, err := steps.OriginOf(data)
		if err != nil {
			return err
		}
		shape, err := steps.ShapeFor(origin)
		if err != nil || shape.Width*shape.Height >= origin.Width*origin.Height {
			return err
		}
		pixels := make([]byte, steps.Bytes(shape))
		if err := decoder.Decode(pixels, shape, data, nil); err != nil {
			return err
		}
		smaller, err := decode.EncodeJPEG(pixels, shape, quality)
		if err == nil {
			data = smaller
		}
		return err
	})
	return data
}

var stepSize = regexp.MustCompile(`((?:resize|crop)=)([0-9]+)`)
