package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/testkit/hubserver"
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
	// share is the least part of the floor's rate, if not 0.9.
	share float64
	// isOnHub serves the job's folder "tables" from the Hub's mock, behind the far link.
	isOnHub bool
}

func init() {
	const dataLoader = "DataLoader"
	decoders, ofTables := []string{"PyAV", "torchcodec"}, []string{"datasets", "LitData", "LitData's threads"}
	plain := []string{webdataset.name}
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
		{name: "cached.Timm", title: "timm's recipe: epoch 2, from the decoded cache", unit: "photos/s", peers: plain, target: 10},
		{name: "cached.OpenClip", title: "open_clip's recipe: epoch 2, from the decoded cache", unit: "photos/s", peers: plain, target: 10},
		{name: "tables.Photos", title: "Parquet of photos, with timm's recipe", unit: "photos/s", peers: ofTables, target: 4, floor: "our tars", share: 0.8},
		{name: "tables.PhotosFromHub", title: "The same from the Hub's mock", unit: "photos/s", peers: ofTables, target: 4, floor: "our tars", share: 0.8, isOnHub: true},
		{name: "tables.Text", title: "Parquet of English text", unit: "rows/s", peers: ofTables, target: 2},
		{name: "tables.TextFromHub", title: "The same from the Hub's mock", unit: "rows/s", peers: ofTables, target: 2, isOnHub: true},
		{name: "tables.Chinese", title: "Parquet of Chinese characters", unit: "rows/s", peers: ofTables, target: 2},
		{name: "tables.Code", title: "Parquet of source code", unit: "rows/s", peers: ofTables, target: 2},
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

// contender runs the job's method of that name. seen, unless nil, is given each result.
func (j pythonJob) contender(b *bench, name string, side role, seen func(outcome)) contender {
	seconds, method := "4", strings.NewReplacer(" ", "_", "'", "").Replace(strings.ToLower(name))
	if *quick {
		seconds = "1"
	}
	who := contender{name: name, role: side, run: func(workers int) (figure, error) {
		result, err := b.runJob(j.name, method, fmt.Sprint(workers), seconds)
		if seen != nil && err == nil {
			seen(result)
		}
		total := result.total()
		return figure{value: total.rate(), cpu: total.CPU / total.Samples, heldMiB: result.heldMiB}, err
	}}
	if name == us {
		who.name = fromPython
	} else if side == rival {
		who.settings, who.unit = []int{0, cores, 2 * cores}, "workers"
	}
	return who
}

func (j pythonJob) rivals(b *bench) (contenders []contender) {
	for _, name := range j.peers {
		if chosen(strings.ToLower(name)) {
			contenders = append(contenders, j.contender(b, name, rival, nil))
		}
	}
	return contenders
}

// serveTables returns the function that stops the mock.
func (b *bench) serveTables() (stop func(), err error) {
	server := hubserver.Start(b.dir, distantLink)
	setEnv(map[string]string{"HF_ENDPOINT": server.Hub.URL, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_OFFLINE": "0"})
	_, err = server.Push("bench/tables", "main", b.path("tables"))
	return func() {
		server.Close()
		setEnv(map[string]string{"HF_HUB_OFFLINE": "1"})
	}, err
}

func (j pythonJob) measure(b *bench) error {
	if _, err := b.runJob(j.name, "prepare"); err != nil {
		return err
	}
	if j.isOnHub {
		stop, err := b.serveTables()
		defer stop()
		if err != nil {
			return err
		}
	}
	var inLoop, inAll []float64
	contenders := append([]contender{j.contender(b, us, ours, func(result outcome) {
		total := result.total()
		inLoop, inAll = append(inLoop, result.epochs[0].LoopCPU/total.Samples), append(inAll, total.CPU/total.Samples)
	})}, j.rivals(b)...)
	if j.floor != "" {
		contenders = append(contenders, j.contender(b, j.floor, yardstick, nil))
	}
	c, err := b.compare(comparison{Title: j.title, Unit: j.unit, IsBrief: true}, contenders...)
	if err != nil {
		return err
	}
	b.hold(j.title, c.of(fromPython), c.bestPeer(), goal{ratio: j.target, of: "the fastest peer"})
	if j.floor != "" {
		b.hold(j.title, c.of(fromPython), c.of(j.floor), goal{ratio: cmp.Or(j.share, 0.9), of: j.floor})
	}
	if j.hasWorkers {
		b.report("the loop's CPU time a sample: "+strings.TrimPrefix(j.name, "functions."), "20 µs", median(inLoop) < 20e-6,
			"%s µs, which allows %s busy cores", number(1e6*median(inLoop)), number(median(ratios(inAll, inLoop))))
	}
	return nil
}
