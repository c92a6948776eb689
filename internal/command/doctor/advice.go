package doctor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

const maxAdvice = 3

func (e *exam) advise(ctx context.Context) (err error) {
	switch limit := e.slowest(func(s Stage) bool { return s.Limits }); {
	case e.Bottleneck == None:
		return nil
	case e.Bottleneck == Memory:
		e.adviseOnMemory()
		return nil
	case limit.Name == storeStage:
		err = e.adviseOnStore(ctx)
	case limit.Name == cacheStage:
		e.adviseOnCacheDisk()
	case e.Bottleneck == CPU:
		err = e.adviseOnCores(ctx)
	default:
		e.adviseOnTransfer()
	}
	if err == nil && e.Bottleneck != Transfer {
		err = cmp.Or(e.adviseShrinking(ctx), e.adviseConvertingVideos(ctx))
	}
	for _, trial := range e.Compression {
		if _, changed := e.recompressed(catalog.Compression(trial.Name)); trial.Pays {
			e.addAdviceIfItHelps(fmt.Sprintf("Store the shards with --compress %s, at %.0f%% of their size.", trial.Name, 100*trial.Size), e.Command("pack", "DEST", "--compress", trial.Name), changed)
			break // the first is the cheaper to read
		}
	}
	// Measured remedies come before estimated ones. Among similar gains, the one that was added first is less work.
	worth := func(a Advice) float64 { return math.Round(math.Log(a.Rate) / tolerance) }
	slices.SortStableFunc(e.Advice, func(a, b Advice) int {
		if a.AtMost != b.AtMost {
			return map[bool]int{true: 1, false: -1}[a.AtMost]
		}
		return cmp.Compare(worth(b), worth(a))
	})
	e.Advice = e.Advice[:min(len(e.Advice), maxAdvice)]
	return err
}

var raiseTo = regexp.MustCompile(`raise it to ([0-9.]+) (\w+)`)

func (e *exam) adviseOnMemory() {
	advice, size := Advice{Text: "Give the reader more memory."}, sizeWord(e.moreMemory)
	if e.tooLittleMemory != nil {
		if match := raiseTo.FindStringSubmatch(e.tooLittleMemory.Error()); match != nil && match[2] == "GiB" {
			size = match[1] + match[2]
		}
		advice.AtMost = true
	} else {
		advice.Rate = min(e.nodeRate(e.moreMemoryRun), e.allowedRate(nil))
	}
	advice.Command = e.Command("read", "--memory", size)
	if e.moreMemoryRun != nil && e.Reader.ReadAhead > 0 {
		advice.Command = e.Command("read", "--memory", size, "--read-ahead", sizeWord(e.moreMemory/4))
	}
	e.addAdvice(advice, nil)
}

func (e *exam) adviseOnStore(ctx context.Context) error {
	store := e.stage(storeStage)
	if !e.dataset.Indexed || (e.Reader.Connections > 0 && e.Reader.Connections < defaultConnections) {
		rate, err := e.readShards(ctx, defaultConnections, true)
		if err != nil {
			return err
		}
		wider := ceilings{storeStage: store.Ceiling * rate / e.Store.Rate}
		if e.dataset.Indexed {
			e.addAdviceIfItHelps("Allow more reads at once.", e.Command("read", "--connections", strconv.Itoa(defaultConnections)), wider)
		} else {
			e.addAdviceIfItHelps("Index the shards, so that many parts of them are read at once.", e.Command("index"), wider)
		}
	}
	if e.Store.Remote && e.Fit.CacheRoom > 0 {
		e.adviseStaging()
	}
	free := ceilings{storeStage: unlimited}
	switch {
	case e.Store.SmallShards:
		e.addAdvice(Advice{Text: "Join the small shards.", Command: e.Command("pack", "DEST"), AtMost: true}, free)
	case e.Store.LooksFar:
		e.addAdvice(Advice{Text: "Copy the data to a bucket in this machine's region.", Command: e.Command("pack", "s3://NEAR-BUCKET/PREFIX"), AtMost: true}, free)
	}
	if !e.Store.Remote || !e.Fit.OnDisk {
		text := fmt.Sprintf("Stage the data on a fast local disk with room for %s, and read with the same --cache.", bytesText(float64(e.Fit.Bytes)))
		e.addAdvice(Advice{Text: text, Command: e.Command("sync", e.staging("FAST-DIR")...), AtMost: true}, free)
	}
	return nil
}

func (e *exam) staging(dir string) []string {
	if e.Ranks > 1 && e.Ranks < e.Reader.WorldSize {
		return []string{"--cache", dir, "--ranks", strconv.Itoa(e.Ranks)}
	}
	return []string{"--cache", dir}
}

func (e *exam) adviseStaging() {
	fit, words := e.Fit, e.staging(e.Fit.CacheDir)
	if !fit.OnDisk {
		held := float64(fit.CacheRoom) / float64(max(1, fit.Bytes))
		if held < 1 {
			text := fmt.Sprintf("Let the cache keep the %.0f%% of the data that fits, which helps from the second epoch on.", 100*held)
			e.addAdviceIfItHelps(text, e.Command("read", "--cache", fit.CacheDir, "--cache-size", sizeWord(fit.CacheRoom)), ceilings{storeStage: e.Store.Rate / e.local.fetchedBytes / (1 - held)})
		}
		return
	}
	wait := float64(max(0, fit.Bytes-fit.Cached)) / e.Store.Rate
	text := fmt.Sprintf("Stage the data before the job starts, which takes about %s, and read with the same --cache.", timeText(wait))
	if e.usesCache() {
		text += " Otherwise the first epoch fills the cache, and only that one is slow."
	}
	e.addAdvice(Advice{Text: text, Command: e.Command("sync", words...)}, ceilings{storeStage: unlimited})
}

func (e *exam) adviseOnCacheDisk() {
	e.addAdviceIfItHelps("Read from the store, which is faster than the cache's disk.", e.Command("read", "--cache", "off"),
		ceilings{cacheStage: unlimited, storeStage: e.Store.Rate / e.local.fetchedBytes})
	e.addAdvice(Advice{Text: "Put the cache on a faster disk.", Command: e.Command("read", "--cache", "FAST-DIR"), AtMost: true}, ceilings{cacheStage: unlimited})
}

func (e *exam) adviseOnTransfer() {
	share := e.stage(transferStage).Ceiling / e.allowedRate(ceilings{transferStage: unlimited})
	text := fmt.Sprintf("Check the GPU's link (nvidia-smi -q shows its PCIe generation and width), or send %.0f%% of the bytes: smaller pictures, enlarged on the GPU.", 100*min(1, share))
	steps := stepSize.ReplaceAllStringFunc(e.Reader.Image, func(match string) string {
		side, _ := strconv.Atoi(stepSize.FindStringSubmatch(match)[2])
		return fmt.Sprint(stepSize.FindStringSubmatch(match)[1], max(1, int(float64(side)*math.Sqrt(min(1, share)))))
	})
	command := e.Command("read", "--image", steps)
	if steps == e.Reader.Image {
		command = e.Command("read", "--fields", "FEWER,FIELDS")
	}
	e.addAdvice(Advice{Text: text, Command: command, AtMost: true}, ceilings{transferStage: unlimited})
}
