package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
)

// readLoop stands for a training loop.
type readLoop struct {
	opts               reader.Options
	steps              int
	stepTime           time.Duration
	stateFile, saveDir string
	keys, digest, json bool

	reader *reader.Reader
	taken  int
	state  []byte // after the last batch that was dealt with whole
}

func (l *readLoop) flags() []cli.Flag {
	return append(readingFlags(&l.opts, &l.stepTime),
		countFlag("epochs", "stop at the end of epoch `N`", "1", &l.opts.Epochs),
		countFlag("steps", "stop after `N` more batches", "no limit", &l.steps),
		textFlag("state", "resume from `FILE` if it exists, and save to it on stopping", &l.stateFile),
		switchFlag("keys", "print each batch's keys, as a line of JSON", &l.keys),
		switchFlag("digest", "print each sample's SHA-256 with its key", &l.digest),
		switchFlag("json", "print each epoch's figures as a line of JSON", &l.json),
		textFlag("save", "write each decoded tensor to `DIR`/000000.image.npy and so on; implies --decode", &l.saveDir),
		textFlag("trace", "write a timeline to `FILE`, for Perfetto", &l.opts.Trace),
		textFlag("metrics", "serve Prometheus metrics at `HOST:PORT`", &l.opts.MetricsAddress),
	)
}

func readCommand() *cli.Command {
	l := &readLoop{}
	return command("read", "SRC", "run the reader as a training loop would",
		"read s3://bucket/train --epochs 2 --cache /nvme/cache --image random-resized-crop=224,flip", l.flags(), func(c *cli.Context) error {
			if err := l.configure(c); err != nil {
				return err
			}
			return l.run(c.Context, c.Args().First())
		})
}

func (l *readLoop) configure(c *cli.Context) error {
	l.opts.Epochs, l.opts.Decode = max(1, l.opts.Epochs), l.opts.Decode || l.saveDir != ""
	l.keys = l.keys || l.digest
	return finishReaderFlags(c, &l.opts)
}

func (l *readLoop) run(ctx context.Context, source string) (err error) {
	if l.stateFile != "" { // a lost terminal or a closed pipe must stop the loop, and not kill it before it has saved
		signal.Ignore(syscall.SIGPIPE)
		if !signal.Ignored(syscall.SIGHUP) { // as under nohup
			var stop context.CancelFunc
			ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
			defer stop()
		}
	}
	l.reader, err = reader.Open(ctx, source, l.opts)
	if errors.Is(err, reader.ErrNoIndex) && l.steps > 0 && l.opts.EpochSteps == 0 {
		l.opts.EpochSteps = l.steps // which is as good for keeping ranks in step
		l.reader, err = reader.Open(ctx, source, l.opts)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.reader.Close()) }()
	if err := l.restore(); err != nil {
		return err
	}
	for err == nil && l.reader.CurrentEpoch() < l.opts.Epochs && (l.steps == 0 || l.taken < l.steps) {
		err = l.epoch(ctx)
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if l.stateFile != "" {
		err = errors.Join(err, l.saveState())
	}
	return err
}

func (l *readLoop) restore() (err error) {
	if l.stateFile == "" {
		return nil
	}
	saved, err := os.ReadFile(l.stateFile)
	if err == nil {
		if err = l.reader.Restore(saved); err != nil {
			return fmt.Errorf("%s: %w", l.stateFile, err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.state, err = l.reader.State()
	return err
}

// saveState replaces the file in one step, also when several ranks save at once.
func (l *readLoop) saveState() error {
	folder, err := store.Folder(filepath.Dir(l.stateFile))
	for try := 0; err == nil; try++ {
		err = folder.Put(context.Background(), filepath.Base(l.stateFile), append(l.state, '\n'))
		if busy := (*store.Transient)(nil); !errors.As(err, &busy) || try == 1000 {
			break
		}
		time.Sleep(10 * time.Millisecond)
		err = nil
	}
	if err != nil {
		return fmt.Errorf("saving %s: %w", l.stateFile, err)
	}
	return nil
}

func (l *readLoop) epoch(ctx context.Context) error {
	counting, cancel := context.WithTimeout(ctx, time.Second) // the bar is not worth planning a huge epoch for
	defer cancel()
	total, _, _ := l.reader.CountSteps(counting)
	bar, before := &progress{label: fmt.Sprint("epoch ", l.reader.CurrentEpoch())}, l.taken
	defer bar.clear()
	for batch, err := range l.reader.Epoch(ctx) {
		if err == nil {
			err = l.use(ctx, batch)
		}
		if err != nil {
			return err
		}
		l.taken++
		if !l.keys {
			bar.update(int64(l.taken-before), int64(total))
		}
		if l.taken == l.steps {
			break
		}
	}
	bar.clear()
	if l.taken == before {
		return l.noteState()
	}
	return l.report(l.reader.Stats())
}

func (l *readLoop) noteState() (err error) {
	if l.stateFile != "" {
		l.state, err = l.reader.State()
	}
	return err
}

func (l *readLoop) use(ctx context.Context, batch *reader.Batch) error {
	if l.saveDir != "" {
		if err := saveTensors(l.saveDir, l.taken, batch); err != nil {
			return err
		}
	}
	if l.keys {
		if err := errors.Join(l.printKeys(batch), stdout.Flush()); err != nil {
			return err
		}
	}
	if l.stepTime > 0 {
		routine.SleepExactly(ctx, l.stepTime)
	}
	return l.noteState()
}

func (l *readLoop) printKeys(batch *reader.Batch) (err error) {
	line := struct {
		Epoch   int      `json:"epoch"`
		Step    int      `json:"step"`
		Keys    []string `json:"keys"`
		Digests []string `json:"sha256,omitzero"`
	}{Epoch: batch.Epoch, Step: batch.Step, Keys: []string{}}
	if l.digest {
		line.Digests = []string{}
	}
	var pictures []byte // of "image", "video" and each view, as [view, row, pixels]
	var sizes []int     // of a row, for each of those
	for _, view := range slices.Concat([]reader.View{{Name: "image", Steps: []string{l.opts.Image}}, {Name: "video", Steps: []string{l.opts.Video}}}, l.opts.Views) {
		if tensor, has := batch.Tensors[view.Name]; has && l.digest && len(batch.Samples) > 0 {
			data, err := tensor.Download()
			if err != nil {
				return err
			}
			pictures, sizes = append(pictures, data...), append(sizes, slices.Repeat([]int{len(data) / len(view.Steps) / len(batch.Samples)}, len(view.Steps))...)
		}
	}
	for row, sample := range batch.Valid() {
		line.Keys = append(line.Keys, sample.Key)
		if !l.digest {
			continue
		}
		hash := sha256.New()
		for _, field := range slices.SortedFunc(slices.Values(sample.Fields), func(a, b tarshard.Field) int { return cmp.Compare(a.Name, b.Name) }) {
			if field.Name != sample.Decoded || sizes == nil {
				hash.Write(field.Data)
				continue
			}
			rest := pictures
			for _, size := range sizes {
				hash.Write(rest[row*size:][:size])
				rest = rest[len(batch.Samples)*size:]
			}
		}
		line.Digests = append(line.Digests, fmt.Sprintf("%x", hash.Sum(nil)))
	}
	return printJSON(line)
}
func (l *readLoop) report(s reader.Stats) error {
	if l.json {
		return errors.Join(printJSON(s), stdout.Flush())
	}
	seconds := s.Elapsed.Seconds()
	line := fmt.Sprintf("epoch %d: %d samples in %.2f s (%.0f/s), first batch after %.2f s, waited %.0f%%, %s over the network",
		s.Epoch, s.Samples, seconds, float64(s.Samples)/seconds, s.FirstBatch.Seconds(), 100*s.Waited.Seconds()/seconds, bytesText(s.NetworkBytes))
	if looked := s.DecodedHits + s.DecodedMisses; looked > 0 {
		line += fmt.Sprintf(", %d%% from the decoded cache", 100*s.DecodedHits/looked)
	}
	if s.Skipped > 0 {
		line += fmt.Sprintf(", %d skipped", s.Skipped)
	}
	if l.keys { // standard output stays all JSON
		printLine(line)
		return nil
	}
	printf("%s\n", line)
	return stdout.Flush()
}
