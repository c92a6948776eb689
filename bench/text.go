package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/tarshard"
)

var textSets = []dataset{
	{name: "gzip", field: "txt", samples: 40_960, shards: 16, compression: tarshard.Gzip},
	{name: "zstd", field: "txt", samples: 40_960, shards: 16, compression: tarshard.Zstd},
}

func init() { measurements["text"] = (*bench).readingText }

// goSourcePieces is real text that every machine which runs this has, in documents of up to 4 KiB.
func goSourcePieces() (documents [][]byte, err error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, err
	}
	err = filepath.WalkDir(filepath.Join(strings.TrimSpace(string(root)), "src")+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasSuffix(path, ".go") {
			var text []byte
			text, err = os.ReadFile(path)
			documents = slices.AppendSeq(documents, slices.Chunk(text, 4096))
		}
		return err
	})
	if err == nil && documents == nil {
		err = errors.New("GOROOT has no source files")
	}
	return documents, err
}

func (b *bench) readingText() error {
	const passes = 15
	for _, d := range textSets {
		p, err := b.local(d)
		if err != nil {
			return err
		}
		codec := contender{name: d.name + " alone", role: yardstick, run: func(int) (figure, error) {
			return onAllCores(slices.Repeat(p.files, passes), passes*d.size(), func(file string) error { return inflateFile(file, d.compression) })
		}}
		c, err := b.compare(comparison{Title: "Text in " + d.name + " shards", Unit: "samples/s"}, onUsedMemory(512<<20, reading(us, p.local(), "--epochs", fmt.Sprint(passes)), codec)...)
		if err != nil {
			return err
		}
		b.hold("reading "+d.name+" shards of text", c.of(us), c.of(codec.name), goal{ratio: 0.9, of: "the codec on all cores"})
	}
	return nil
}

// onAllCores times work that is done in this process.
func onAllCores[T any](jobs []T, samples int, do func(T) error) (figure, error) {
	var group errgroup.Group
	group.SetLimit(cores)
	began, cpu := time.Now(), ownCPU()
	for _, job := range jobs {
		group.Go(func() error { return do(job) })
	}
	err := group.Wait()
	return figure{value: float64(samples) / time.Since(began).Seconds(), cpu: (ownCPU() - cpu) / float64(samples)}, err
}

func inflateFile(path string, compression tarshard.Compression) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var inflated io.WriterTo
	if buffered := bufio.NewReaderSize(file, 256<<10); compression == tarshard.Gzip {
		inflated, err = gzip.NewReader(buffered)
	} else {
		inflated, err = zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1)) // which starts no goroutine to close
	}
	if err == nil {
		_, err = inflated.WriteTo(io.Discard)
	}
	return err
}
