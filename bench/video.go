package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

const clipSteps = "clip=16:stride=4,random-resized-crop=224,flip" // jobs/videos.py has the same

func init() {
	measurements["video-storing"] = (*bench).storingVideos
	measurements["video-memory"] = (*bench).largeVideos
}

// packCopies makes a dataset of so many copies of a video.
func packCopies(dest, video string, copies int, flags ...string) (outcome, error) {
	links := dest + "-files"
	err := os.Mkdir(links, 0o777)
	for i := range copies {
		err = errors.Join(err, os.Link(video, filepath.Join(links, fmt.Sprint(i, ".mp4"))))
	}
	if err != nil {
		return outcome{}, err
	}
	return shardctl(append([]string{"pack", links, dest, "--shard-samples", "4"}, flags...)...)
}

// storingVideos gives what pack --video-size costs and gains, in CPU time, at several distances between key frames.
func (b *bench) storingVideos() error {
	const copies = 4
	if _, err := b.runJob("videos.Packed", "prepare"); err != nil {
		return err
	}
	original := filepath.Join(b.kept, "camera/original-files/0.mp4")
	var before struct{ clip, bytes float64 }
	for _, distance := range []string{"", "8", "16", "32", "250"} {
		dest, flags, epochs := b.path("keyframes"+distance), []string{"--video-size", "256", "--video-keyframes", distance}, "100"
		if distance == "" {
			flags, epochs = nil, "10"
		}
		packing, err := packCopies(dest, original, copies, flags...)
		if err != nil {
			return err
		}
		shard := filepath.Join(dest, "shard-000000.tar")
		clips, readErr := readRate(dest, "--batch", fmt.Sprint(copies), "--video", clipSteps, "--epochs", epochs)
		info, err := os.Stat(shard)
		if err := errors.Join(readErr, err); err != nil {
			return err
		}
		if distance == "" {
			before.clip, before.bytes = clips.cpu, float64(info.Size())
			b.note("the original file", fmt.Sprintf("%s ms a clip, %s MB", number(1e3*clips.cpu), number(before.bytes/copies/1e6)))
			continue
		}
		decibels, err := psnr(shard, original)
		if err != nil {
			return err
		}
		b.note("`--video-size 256 --video-keyframes "+distance+"`", fmt.Sprintf(
			"%s ms a clip, %s%% of the bytes, a PSNR of %s dB; packing takes %s s, and pays from epoch %d", number(1e3*clips.cpu),
			number(100*float64(info.Size())/before.bytes), decibels, number(packing.cpu/copies), 1+int(packing.cpu/copies/(before.clip-clips.cpu))))
	}
	return nil
}

// psnr compares a shard's first video with the original, shrunk alike.
func psnr(shard, original string) (string, error) {
	const script = `tar -C "${1%/*}" -xf "$1" && ffmpeg -i "${1%/*}/0.mp4" -i "$2" -lavfi '[1]scale=-2:256[small];[0][small]psnr' -f null -`
	output, err := exec.Command("sh", "-c", script, "sh", shard, original).CombinedOutput()
	if found := regexp.MustCompile(`average:(\d+\.\d)`).FindSubmatch(output); found != nil {
		return string(found[1]), err
	}
	return "", fmt.Errorf("ffmpeg gives no PSNR: %s", output)
}

func (b *bench) largeVideos() error {
	const budget = 512 // MiB
	copies := 24
	if *quick {
		copies = 4
	}
	if err := os.WriteFile(b.path("photo"), b.photos[0], 0o666); err != nil {
		return err
	}
	if _, err := measure(*python, "bench/video_data.py", b.path("photo"), b.path("large.mp4")); err != nil {
		return err
	}
	if _, err := packCopies(b.path("shards"), b.path("large.mp4"), copies); err != nil {
		return err
	}
	result, err := shardctl("read", b.path("shards"), "--batch", "2", "--video", clipSteps, "--memory", fmt.Sprint(budget, "MiB"), "--json")
	if err == nil {
		b.report(fmt.Sprintf("memory with %d videos of 50 MB at 1920x1080 and `--memory %dMiB`", copies, budget), fmt.Sprint("at most ", budget, " MiB"),
			result.heldMiB <= budget, "%s MiB", number(result.heldMiB))
	}
	return err
}
