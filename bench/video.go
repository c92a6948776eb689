package main

import (
	"fmt"
	"os"
	"path/filepath"
)

const clipSteps = "clip=16:stride=4,random-resized-crop=224,flip" // video_loop.py has the same

func init() {
	measurements["video"] = (*bench).clips
	measurements["video-memory"] = (*bench).largeVideos
}

// videos packs copies of one of video_data.py's two videos, and returns their folder.
func (b *bench) videos(name string, copies, perShard int) (string, error) {
	made := func(name string) string { return filepath.Join(b.kept, name+".mp4") }
	err := once(filepath.Join(b.kept, "videos.written"), func() error {
		if err := os.WriteFile(b.path("photo"), b.photos[0], 0o666); err != nil {
			return err
		}
		_, err := measure(*python, "bench/video_data.py", b.path("photo"), made("small"), made("large"))
		return err
	})
	if err != nil {
		return "", err
	}
	return packCopies(b.path("shards"), []string{made(name)}, copies, perShard)
}

func (b *bench) clips() error {
	source, err := b.videos("small", 2*cores*32, 32)
	if err != nil {
		return err
	}
	contenders := timedLoops("bench/video_loop.py", source, peer{id: "pyav", name: "PyAV"}, peer{id: "torchcodec", name: "torchcodec"})
	const title = "16-frame clips at 224, from 10 s of H.264 at 640x360"
	c, err := b.compare(comparison{Title: "Video: " + title, Unit: "clips/s"}, contenders...)
	if err == nil {
		b.hold(title, c.of(fromPython), c.bestPeer(), goal{ratio: 1.3, of: "the faster of torchcodec and PyAV"})
	}
	return err
}

func (b *bench) largeVideos() error {
	const budget = 512 // MiB
	copies := 24
	if *quick {
		copies = 4
	}
	source, err := b.videos("large", copies, 4)
	if err != nil {
		return err
	}
	result, err := shardctl("read", source, "--batch", "2", "--video", clipSteps, "--memory", fmt.Sprint(budget, "MiB"), "--json")
	if err == nil {
		b.report(fmt.Sprintf("memory with %d videos of 50 MB at 1920x1080 and `--memory %dMiB`", copies, budget), fmt.Sprint("at most ", budget, " MiB"),
			result.heldMiB <= budget, "%s MiB", number(result.heldMiB))
	}
	return err
}
