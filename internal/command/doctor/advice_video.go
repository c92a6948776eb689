package doctor

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/decode"
	clips "github.com/shardctl/shardctl/internal/steps/video"
	"github.com/shardctl/shardctl/writer"
)

// adviseConvertingVideos tries pack --video-size on a few samples.
func (e *exam) adviseConvertingVideos(ctx context.Context) error {
	_, text, err := clips.Parse(e.Reader.Video)
	if err != nil {
		return nil // there are no video steps
	}
	steps, err := decode.ParseSteps(text)
	if err != nil || steps.NeededSide() == 0 {
		return err
	}
	few, side := e.local.samples[:min(2, len(e.local.samples))], steps.NeededSide()
	before, err := e.writeCopy(ctx, "videos", catalog.None, few)
	if err != nil {
		return err
	}
	result, err := writer.Pack(ctx, filepath.Join(e.scratch, "videos"), filepath.Join(e.scratch, "converted"), writer.Options{VideoSize: side, TempDir: e.scratch, Logger: quiet})
	if err != nil {
		return ctx.Err() // the advice would fail too, as without the command ffmpeg
	}
	rate, err := e.readCopy(ctx, "converted", e.decodingOptions(), 0)
	size := float64(result.Bytes) / float64(len(few)) / before
	if err == nil {
		advice := fmt.Sprintf("Store the videos for training, at %.0f%% of their bytes.", 100*size)
		e.addAdviceIfItHelps(advice, e.Command("pack", "DEST", "--video-size", strconv.Itoa(side)), e.fetching(size, onCores(rate)))
	}
	return err
}
