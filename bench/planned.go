package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

func init() {
	measurements["packing"] = (*bench).packedRows
	measurements["padding"] = (*bench).budgetPadding
	measurements["buckets"] = (*bench).bucketCrops
	measurements["planned-scale"] = (*bench).plannedAtScale
	measurements["join"] = (*bench).joinedCaptions
}

// writeSamples writes a dataset of one field.
func writeSamples(dir, field string, count int, sample func(n int) (key string, data []byte)) error {
	w, err := writer.Create(context.Background(), dir, writer.Options{NoFsync: true})
	if err != nil {
		return err
	}
	defer w.Abort()
	for n := 0; n < count && err == nil; n++ {
		key, data := sample(n)
		err = w.Write(tarshard.Sample{Key: key, Fields: []tarshard.Field{{Name: field, Data: data}}})
	}
	if err == nil {
		_, err = w.Close()
	}
	return err
}

// writeArrays writes arrays of log-normal lengths, and returns those and their sum.
func writeArrays(dir string, count int, median, sigma, most float64) (lengths []int, total float64, err error) {
	rng := rand.New(rand.NewPCG(1, 1))
	err = writeSamples(dir, "npy", count, func(n int) (string, []byte) {
		length := int(min(most, math.Ceil(median*math.Exp(sigma*rng.NormFloat64()))))
		lengths, total = append(lengths, length), total+float64(length)
		return fmt.Sprint(n), append(fields.NPYHeader("uint16", []int{length}), make([]byte, 2*length)...)
	})
	return lengths, total, err
}

// writeDocuments writes arrays of tokens whose lengths are like those of web pages.
func writeDocuments(dir string) (documents int, tokens float64, err error) {
	lengths, tokens, err := writeArrays(dir, dataset{samples: 100_000}.size(), 500, 1.2, 1e6)
	return len(lengths), tokens, err
}

// onRanks shows visit every batch of an epoch, on each rank in turn.
func onRanks(source string, opts reader.Options, world int, visit func(*reader.Batch)) error {
	for opts.WorldSize, opts.Epochs = world, 1; opts.Rank < world; opts.Rank++ {
		r, err := reader.Open(context.Background(), source, opts)
		if err != nil {
			return err
		}
		for batch, failure := range r.Epoch(context.Background()) {
			if err = failure; err == nil {
				visit(batch)
			}
		}
		if err = errors.Join(err, r.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) packedRows() error {
	const rows, rowTokens = 8, 4096
	dir := b.path("documents")
	documents, tokens, err := writeDocuments(dir)
	if err != nil {
		return err
	}
	for _, world := range []int{1, 8} {
		steps := 0.0
		if err := onRanks(dir, reader.Options{BatchSize: rows, Pack: map[string]int{"npy": rowTokens}}, world, func(*reader.Batch) { steps++ }); err != nil {
			return err
		}
		filled := tokens / (steps * rows * rowTokens)
		b.report(fmt.Sprintf("packing in 8 rows of 4,096, world size %d", world), "97% filled", filled >= 0.97, "%.1f%% filled", 100*filled)
	}
	c, err := b.compare(comparison{Title: "Documents packed in rows", Unit: "samples/s"}, reading(us, dir, "--pack", fmt.Sprint("npy=", rowTokens), "--batch", fmt.Sprint(rows), "--epochs", "3"))
	if err == nil {
		rate := tokens / float64(documents) / median(c.of(us).CPU)
		b.report("packing's speed", "20 million tokens a second a core", rate >= 20e6, "%s million tokens a second a core", number(rate/1e6))
	}
	return err
}

// plannedAtScale times the first batch of one of 1,024 ranks: of real samples, and of a billion that a server makes up.
func (b *bench) plannedAtScale() error {
	firstBatches := func(size, source, joined string) error {
		for _, job := range [][]string{{"--pack", "npy=4096", "--batch", "8"}, {"--batch-budget", "length=32768"}, {"--pack", "npy=4096", "--batch", "8", "--join", joined}} {
			result, err := shardctl(append([]string{"read", source, "--world-size", "1024", "--rank", "700", "--cache", "off", "--steps", "1", "--json"}, job...)...)
			if err != nil {
				return err
			}
			name := map[int]string{2: "budgeted", 4: "packed", 6: "packed and joined"}[len(job)]
			b.report(fmt.Sprintf("the first %s batch of %s", name, size), "10 s, 1 GB", result.seconds < 10 && result.peakMiB < 950, "%.1f s, %d MiB", result.seconds, result.peakMiB)
		}
		return nil
	}
	dir := b.path("documents")
	for _, millions := range []int{2, 20} {
		lengths, _, err := writeArrays(dir, dataset{samples: millions * 1_000_000}.size(), 100, 0.7, 1e6)
		if err != nil {
			return err
		}
		size, samples := fmt.Sprint(millions, " million documents"), len(lengths)
		if err := errors.Join(firstBatches(size, dir, dir), b.addColumn(size, dir, samples), os.RemoveAll(dir)); err != nil {
			return err
		}
	}
	if _, _, err := writeArrays(dir, 100_000, 500, 1.2, 1e6); err != nil {
		return err
	}
	server, err := serveCopies(dir, 10_000)
	if err != nil {
		return err
	}
	defer server.Close()
	return firstBatches("a billion documents", server.URL, server.URL)
}

// addColumn takes a table whose rows are in another order than the samples.
func (b *bench) addColumn(size, dir string, samples int) error {
	var rows []byte
	for _, n := range rand.Perm(samples) {
		rows = fmt.Appendf(rows, "{\"key\":\"%d\",\"score\":%d}\n", n, n%100)
	}
	table := b.path("scores.jsonl")
	if err := os.WriteFile(table, rows, 0o666); err != nil {
		return err
	}
	result, err := shardctl("columns", dir, "--from", table, "--json")
	if err == nil {
		b.report("`columns --from` for "+size, "1 GB", result.peakMiB < 950, "%.1f s, %d MiB", result.seconds, result.peakMiB)
	}
	return err
}

// budgetPadding lets an array's length stand for a clip's, in hundredths of a second: the plan sees only the numbers.
func (b *bench) budgetPadding() error {
	const budget = 30_000
	dir, lengthsFile := b.path("clips"), b.path("lengths.json")
	lengths, total, err := writeArrays(dir, dataset{samples: 40_000}.size(), 700, 0.7, 3500)
	encoded, encodeErr := json.Marshal(lengths)
	if err = errors.Join(err, encodeErr, os.WriteFile(lengthsFile, encoded, 0o666)); err != nil {
		return err
	}
	for _, world := range []int{1, 8} {
		padded := 0.0
		if err := onRanks(dir, reader.Options{BatchBudget: map[string]float64{"length": budget}, Decode: true}, world, func(batch *reader.Batch) {
			padded += float64(batch.Tensors["npy"].Shape[0] * batch.Tensors["npy"].Shape[1])
		}); err != nil {
			return err
		}
		waste := 1 - total/padded
		result := fmt.Sprintf("%.1f%%", 100*waste)
		if chosen("lhotse") {
			lhotse, err := measure(*python, "bench/lhotse_padding.py", lengthsFile, fmt.Sprint(budget), fmt.Sprint(world))
			if err != nil {
				return err
			}
			result += fmt.Sprintf(", against %.1f%% with Lhotse", 100*lhotse.epochs[0].Padding)
		}
		b.report(fmt.Sprintf("padding in a budget of 300 s, world size %d", world), "under 5%", waste < 0.05, "%s", result)
	}
	return nil
}

func (b *bench) bucketCrops() error {
	p, err := b.local(photoSet)
	if err != nil {
		return err
	}
	var cropped, photos float64
	short := 0
	// A sixteenth of the side and of the step gives the same proportions as bucket=1024, and decodes far less.
	if err := onRanks(p.local(), reader.Options{BatchSize: 32, Image: "bucket=64:step=4", Geometry: true}, 1, func(batch *reader.Batch) {
		shape := batch.Tensors["image"].Shape
		geometry := make([]int32, 7*shape[0])
		_, _ = binary.Decode(batch.Tensors["image.geometry"].Data, binary.NativeEndian, geometry) // it has that size
		for own := range slices.Chunk(geometry, 7) {
			ratio := float64(own[0]) / float64(own[1]) * float64(shape[1]) / float64(shape[2])
			cropped, photos = cropped+1-min(ratio, 1/ratio), photos+1
		}
		if shape[0] < 32 {
			short++
		}
	}); err != nil {
		return err
	}
	b.report("what `bucket=1024` crops away of a photo", "under 5%", cropped/photos < 0.05, "%.1f%%; short batches: %d", 100*cropped/photos, short)
	return nil
}

func (b *bench) joinedCaptions() error {
	p, err := b.local(photoSet)
	if err != nil {
		return err
	}
	var keys []string
	if err := onRanks(p.local(), reader.Options{NoShuffle: true, Fields: []string{"cls"}}, 1, func(batch *reader.Batch) {
		for _, sample := range batch.Samples {
			keys = append(keys, sample.Key)
		}
	}); err != nil {
		return err
	}
	captions := b.path("captions")
	if err := writeSamples(captions, "txt", len(keys), func(n int) (string, []byte) {
		return keys[n], bytes.Repeat([]byte("a photo of something "), 5)
	}); err != nil {
		return err
	}
	args := []string{p.local(), "--image", "random-resized-crop=224,flip"}
	plain := reading("without the join", args...)
	plain.role = yardstick
	c, err := b.compare(comparison{Title: "Photos with joined captions", Unit: "samples/s"}, reading(us, append(slices.Clip(args), "--join", captions)...), plain)
	if err == nil {
		b.hold("an aligned join of captions", c.of(us), c.of(plain.name), goal{ratio: 0.9, of: "the rate without it"})
	}
	return err
}
