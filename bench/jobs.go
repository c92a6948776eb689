package main

import (
	"fmt"
	"strings"
)

// pythonJob is a class of bench/jobs, which has a method for shardctl and for each peer.
type pythonJob struct {
	name, title, unit string
	peers             []string // their names, which give their methods
	target            float64  // times the fastest of them
	// floor is a method that does only the part of the work that no loader can spare.
	floor string
	// hasWorkers reports how many busy worker processes the training process could serve.
	hasWorkers bool
}

func init() {
	const dataLoader = "DataLoader"
	decoders := []string{"PyAV", "torchcodec"}
	for _, j := range []pythonJob{
		{name: "functions.Albumentations", title: "Photos through Albumentations", unit: "photos/s", peers: []string{dataLoader}, target: 1.3, hasWorkers: true},
		{name: "functions.Captions", title: "Captions through open_clip's tokenizer", unit: "samples/s", peers: []string{dataLoader}, target: 1.3, hasWorkers: true},
		{name: "functions.Trivial", title: "Small JSON through a trivial function", unit: "samples/s", peers: []string{dataLoader}, target: 2, hasWorkers: true},
		{name: "pictures.ViT", title: "Photos through ViT's processor", unit: "photos/s", peers: []string{dataLoader}, target: 4},
		{name: "pictures.NaFlex", title: "Photos through SigLIP2's NaFlex processor", unit: "photos/s", peers: []string{dataLoader}, target: 4},
		{name: "pictures.Qwen", title: "Conversations with a photo, for Qwen2-VL", unit: "samples/s", peers: []string{dataLoader}, target: 4},
		{name: "pictures.Jitter", title: "Large-scale jitter at 1,024 pixels", unit: "photos/s", peers: []string{dataLoader}, target: 5},
		{name: "speech.Flac16", title: "Speech: FLAC at 16 kHz", unit: "samples/s", peers: []string{"torchaudio"}, target: 2},
		{name: "speech.Flac48", title: "Speech: FLAC at 48 kHz", unit: "samples/s", peers: []string{"torchaudio"}, target: 2},
		{name: "speech.Augmented", title: "Speech at 16 kHz, with noise and SpecAugment", unit: "samples/s", peers: []string{"torchaudio"}, target: 3},
		{name: "videos.Original", title: "Clips from the original files", unit: "clips/s", peers: decoders, target: 1.3},
		{name: "videos.Packed", title: "Clips after `pack --video-size 256`; the peers read the originals", unit: "clips/s", peers: decoders, target: 20},
		{name: "videos.BothPacked", title: "Clips after `pack --video-size 256`, for all", unit: "clips/s", peers: decoders, target: 2.5},
		{name: "videos.FourClips", title: "Four clips from one decode of the original", unit: "clips/s", peers: []string{"single clips"}, target: 2},
		{name: "videos.Cached", title: "The original's middle clip, from the decoded cache", unit: "clips/s", peers: decoders, target: 20},
		{name: "tokens.Tokenizing", title: "Parquet to stored tokens", unit: "documents/s", peers: []string{"datasets"}, target: 1.5, floor: "the tokenizer alone"},
		{name: "tokens.Packing", title: "Packed batches of 8 rows of 4,096", unit: "tokens/s", peers: []string{"LitData", "LitData's threads", "Zephon", "TRL"}, target: 2},
	} {
		measurements[j.name] = j.measure
	}
}

func (b *bench) runJob(name string, args ...string) (outcome, error) {
	photos, err := b.local(photoSet)
	if err != nil {
		return outcome{}, err
	}
	return measure(*python, append([]string{"bench/jobs/run.py", name, b.dir, photos.local()}, args...)...)
}

func (j pythonJob) measure(b *bench) error {
	seconds := "4"
	if *quick {
		seconds = "1"
	}
	if _, err := b.runJob(j.name, "prepare"); err != nil {
		return err
	}
	var inLoop, inAll []float64
	run := func(name string) func(int) (figure, error) {
		method := strings.NewReplacer(" ", "_", "'", "").Replace(strings.ToLower(name))
		return func(workers int) (figure, error) {
			result, err := b.runJob(j.name, method, fmt.Sprint(workers), seconds)
			total := result.total()
			if name == us && err == nil {
				inLoop, inAll = append(inLoop, result.epochs[0].LoopCPU/total.Samples), append(inAll, total.CPU/total.Samples)
			}
			return figure{value: total.rate(), cpu: total.CPU / total.Samples, heldMiB: result.heldMiB}, err
		}
	}
	contenders := []contender{{name: fromPython, role: ours, run: run(us)}}
	for _, name := range j.peers {
		if chosen(strings.ToLower(name)) {
			contenders = append(contenders, contender{name: name, role: rival, settings: []int{0, cores, 2 * cores}, unit: "workers", run: run(name)})
		}
	}
	if j.floor != "" {
		contenders = append(contenders, contender{name: j.floor, role: yardstick, run: run(j.floor)})
	}
	c, err := b.compare(comparison{Title: j.title, Unit: j.unit}, contenders...)
	if err != nil {
		return err
	}
	if b.hold(j.title, c.of(fromPython), c.bestPeer(), goal{ratio: j.target, of: "the fastest peer"}); j.floor != "" {
		b.hold(j.title, c.of(fromPython), c.of(j.floor), goal{ratio: 0.9, of: j.floor})
	}
	if j.hasWorkers {
		b.report(j.title+": the loop's own CPU time a sample", "20 µs", median(inLoop) < 20e-6,
			"%s µs, which allows %s busy cores", number(1e6*median(inLoop)), number(median(ratios(inAll, inLoop))))
	}
	return nil
}
