package main

import (
	"fmt"
	"os"
	"path/filepath"
)

func init() { measurements["audio"] = (*bench).speech }

// speech takes files at the features' own rate, as in LibriSpeech, and files that must be resampled.
func (b *bench) speech() error {
	for _, kiloHertz := range []int{16, 48} {
		folder := b.path(fmt.Sprint("flac-", kiloHertz))
		if err := os.Mkdir(folder, 0o777); err != nil {
			return err
		}
		if _, err := measure(*python, "bench/audio_data.py", folder, fmt.Sprint(1000*kiloHertz)); err != nil {
			return err
		}
		files, _ := filepath.Glob(filepath.Join(folder, "*.flac"))
		source, err := packCopies(folder+"-shards", files, 2*cores*256, 256)
		if err != nil {
			return err
		}
		title := fmt.Sprintf("FLAC at %d kHz", kiloHertz)
		c, err := b.compare(comparison{Title: "Speech: " + title, Unit: "samples/s"},
			timedLoops("bench/audio_loop.py", source, peer{id: "torchaudio", name: "torchaudio"})...)
		if err != nil {
			return err
		}
		b.hold(title, c.of(fromPython), c.bestPeer(), goal{ratio: 2, of: "torchaudio"})
	}
	return nil
}
