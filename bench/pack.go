package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

func init() {
	measurements["pack-small"] = (*bench).packingSmallFiles
	measurements["pack-photos"] = (*bench).packingPhotos
	measurements["pack-text"] = (*bench).packingText
}

// looseFiles is a folder of files, a thousand to each folder in it.
type looseFiles struct {
	folder      string
	count       int
	outputBytes int // the page cache that is made ready for those who write through it
}

func (b *bench) writeLoose(name, ending string, count int, content func(i int) []byte) (looseFiles, error) {
	if *quick {
		count /= 20
	}
	root := filepath.Join(b.kept, name)
	return looseFiles{folder: root, count: count}, once(root+".written", func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			folder := filepath.Join(root, fmt.Sprintf("%04d", i/1000))
			if i%1000 == 0 {
				err = os.MkdirAll(folder, 0o777)
			}
			err = errors.Join(err, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%09d.%s", i, ending)), content(i), 0o666))
		}
		return err
	})
}

// warm reads many folders at once, or the first would leave the page cache before the last had come.
func (f looseFiles) warm() error {
	folders, err := filepath.Glob(filepath.Join(f.folder, "*"))
	var group errgroup.Group
	group.SetLimit(32)
	for _, folder := range folders {
		group.Go(func() error { return warm(folder) })
	}
	return errors.Join(err, group.Wait())
}

// inPageCache runs a program that writes the files to b.path("out"), with nothing left to write back. A virtual machine
// may drop files from its page cache at any time, so a turn that went to the disk for them is tried again.
func (b *bench) inPageCache(files looseFiles, program string, args ...string) (best outcome, err error) {
	const tries, blockBytes, tolerated = 4, 4096, 0.01
	for try := 0; try < tries; try++ {
		if err := os.RemoveAll(b.path("out")); err != nil {
			return best, err
		}
		syscall.Sync()
		if err := errors.Join(files.warm(), useMemory(files.outputBytes)); err != nil {
			return best, err
		}
		got, err := measure(program, args...)
		if err != nil || float64(got.diskBytes) <= tolerated*blockBytes*float64(files.count) {
			return got, err
		}
		log.Printf("  (%s read %d MB from the disk)", filepath.Base(program), got.diskBytes/1e6)
		if try == 0 || got.diskBytes < best.diskBytes {
			best = got
		}
	}
	return best, nil
}

func (b *bench) writing(name string, side role, files looseFiles, peakMiB *int64, program string, args ...string) contender {
	return contender{name: name, role: side, run: func(int) (figure, error) {
		got, err := b.inPageCache(files, program, args...)
		told := got.total()
		if err == nil && got.epochs != nil && int(told.Samples) != files.count {
			err = fmt.Errorf("%s packed %.0f of %d files", name, told.Samples, files.count)
		}
		if told.Seconds > 0 { // without Python's imports
			got.seconds, got.cpu = told.Seconds, told.CPU
		}
		if peakMiB != nil {
			*peakMiB = max(*peakMiB, got.peakMiB)
		}
		return figure{value: float64(files.count) / got.seconds, cpu: got.cpu / float64(files.count), heldMiB: got.heldMiB}, err
	}}
}

func (b *bench) packing(name string, files looseFiles, peakMiB *int64, flags ...string) contender {
	return b.writing(name, ours, files, peakMiB, "bin/shardctl", append([]string{"pack", files.folder, b.path("out"), "--json"}, flags...)...)
}

func (b *bench) packingSmallFiles() error {
	source, data := rand.NewChaCha8([32]byte{}), make([]byte, 1000)
	content := func(int) []byte { _, _ = source.Read(data); return data } // it never fails
	all, err := b.writeLoose("million", "bin", 1_000_000, content)
	quarter, quarterErr := b.writeLoose("quarter", "bin", 250_000, content)
	if err = errors.Join(err, quarterErr); err != nil {
		return err
	}
	var peakMiB int64
	const ofQuarter, peer = us + ", a quarter as many", "webdataset, that quarter"
	c, err := b.compare(comparison{Title: fmt.Sprintf("Packing %s files of 1 KB", number(float64(all.count))), Unit: "files/s"}, b.packing(us, all, &peakMiB), b.packing(ofQuarter, quarter, nil),
		b.writing(peer, rival, quarter, nil, *python, "bench/webdataset_writer.py", quarter.folder, b.path("out")))
	if err != nil {
		return err
	}
	b.hold("packing 1 KB files", c.of(ofQuarter), c.of(peer), goal{ratio: 10, of: "webdataset's ShardWriter"})
	b.hold("the rate at four times the files", c.of(us), c.of(ofQuarter), goal{ratio: 0.85, of: "that at a quarter"})
	b.report("peak resident memory, packing all those files of 1 KB", "512 MiB", peakMiB <= 512, "%d MiB", peakMiB)
	return nil
}

// packingPhotos has both sides twice, since tar ends before its bytes are on the disk and pack by default does not.
func (b *bench) packingPhotos() error {
	files, err := b.writeLoose("loose-photos", "jpg", 16_000, func(i int) []byte { return b.photos[i%len(b.photos)] })
	if err != nil {
		return err
	}
	files.outputBytes = 3 << 30
	const plain, synced, hasty = "GNU tar", "GNU tar, then sync", us + " --no-fsync"
	c, err := b.compare(comparison{Title: "Packing photos", Unit: "files/s"}, b.packing(us, files, nil), b.packing(hasty, files, nil, "--no-fsync"),
		b.writing(plain, yardstick, files, nil, "tar", "-cf", b.path("out"), "-C", files.folder, "."),
		b.writing(synced, yardstick, files, nil, "sh", "-c", `tar -cf "$0" -C "$1" . && sync "$0"`, b.path("out"), files.folder))
	if err != nil {
		return err
	}
	b.hold("packing photos", c.of(us), c.of(plain), goal{ratio: 0.9, of: plain})
	b.hold("the same, with neither waiting for the disk", c.of(hasty), c.of(plain), goal{ratio: 0.9, of: plain})
	b.hold("the same, with both on the disk", c.of(us), c.of(synced), goal{ratio: 0.9, of: synced})
	return nil
}

// packingText gives the codec the same tar, already in memory and in pieces of a chunk's size.
func (b *bench) packingText() error {
	const piecesADocument = 16
	pieces, err := goSourcePieces()
	if err != nil {
		return err
	}
	documents := slices.Collect(slices.Chunk(pieces, piecesADocument))
	files, err := b.writeLoose("loose-text", "txt", 20_000, func(i int) []byte { return bytes.Join(documents[i%len(documents)], nil) })
	if err != nil {
		return err
	}
	if _, err := shardctl("pack", files.folder, b.path("plain"), "--shard-samples", fmt.Sprint(files.count)); err != nil {
		return err
	}
	tar, err := os.ReadFile(b.path("plain/shard-000000.tar"))
	if err != nil {
		return err
	}
	shares := slices.Collect(slices.Chunk(tar, len(tar)/(8*cores)))
	for _, codec := range []string{"gzip", "zstd"} {
		alone := contender{name: codec + " alone", role: yardstick, run: func(int) (figure, error) {
			return onAllCores(shares, files.count, func(share []byte) error { return compressChunks(share, codec) })
		}}
		c, err := b.compare(comparison{Title: "Packing text into " + codec + " shards", Unit: "files/s"}, b.packing(us, files, nil, "--compress", codec), alone)
		if err != nil {
			return err
		}
		b.hold("packing "+codec+" shards of text", c.of(us), c.of(alone.name), goal{ratio: 0.9, of: "the codec on all cores"})
	}
	return nil
}

func compressChunks(data []byte, codec string) error {
	deflater := gzip.NewWriter(io.Discard)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	var stored []byte
	for chunk := range slices.Chunk(data, catalog.ChunkBytes) {
		if err != nil {
			break
		}
		if codec == "zstd" {
			stored = encoder.EncodeAll(chunk, stored[:0])
		} else {
			_, err = deflater.Write(chunk)
		}
	}
	return errors.Join(err, deflater.Close())
}
