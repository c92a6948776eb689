package labels

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/sys/scratch"
)

// SamplesAtOnce is about how many samples JoinShards holds in memory. Tests lower it.
var SamplesAtOnce = 1 << 18

// probedCells is how much of its first table decides the key column of a dataset that is not held at once.
const probedCells = 1 << 20

// SamplesOf lists a dataset's samples in stored order, as Join takes them.
func SamplesOf(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset) (samples filename.Groups, _ error) {
	err := eachSample(ctx, fetcher, d, func(key string, endings []string) error {
		samples.Append(filesOf(key, endings))
		return nil
	})
	return samples, err
}

func eachSample(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, visit func(key string, endings []string) error) error {
	var endings []string
	for sample, err := range fetcher.List(ctx, d) {
		if err != nil {
			return err
		}
		endings = endings[:0]
		for _, member := range sample.Members {
			endings = append(endings, member.Ending)
		}
		if err := visit(sample.Key, endings); err != nil {
			return err
		}
	}
	return nil
}

func filesOf(key string, endings []string) (files []filename.File) {
	for _, ending := range endings {
		files = append(files, filename.File{File: source.File{Path: key + "." + ending}, Key: key, Field: naming.FieldName(ending)})
	}
	return files
}

// JoinShards is Join in bounded memory, for tables without classes and captions. It visits every sample once, in any
// order, with its number and its row as JSON or "". What it has visited counts only if it returns no error.
//
// A large dataset's samples and rows are sorted into buckets on the disk, so that each row lies beside all that it can name.
func JoinShards(in *source.Intake, tables []string, fetcher *fetch.Fetcher, d *dataset.Dataset, visit func(number int, key, row string) error) error {
	total, _ := d.Totals()
	if total <= int64(SamplesAtOnce) {
		samples, err := SamplesOf(in.Ctx, fetcher, d)
		if err != nil {
			return err
		}
		labels, err := Join(in, tables, samples)
		for i := 0; i < len(labels) && err == nil; i++ {
			err = visit(i, samples.At(i)[0].Key, labels[i].JSON)
		}
		return err
	}
	count := int(total)/SamplesAtOnce + 1
	j := &bucketJoiner{joiner: newJoiner(in, false), count: uint64(count), endings: map[string]bool{"jpeg": true}}
	j.samples, j.rows = scratch.NewBuckets(in.Opts.TempDir, count), scratch.NewBuckets(in.Opts.TempDir, count)
	in.Closers = append(in.Closers, j.samples, j.rows)
	for field := range d.Fields {
		for word := range strings.FieldsFuncSeq(field, isSeparator) {
			j.endings[word] = true
		}
	}
	url, err := j.eachTable(tables, func(t *table.Table) error { return j.sortSamples(t, fetcher, d) }, j.sortRow)
	if err != nil {
		return err
	}
	for bucket := 0; bucket < count && err == nil; bucket++ {
		err = j.joinBucket(bucket, visit)
	}
	if err == nil && j.withoutRow.Count == int(total) {
		err = fmt.Errorf("no row names any of the samples in the column %q: it has %v", j.key.name, &j.withoutFile)
	}
	if err = cmp.Or(err, j.report(url)); err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return nil
}

type bucketJoiner struct {
	*joiner
	count         uint64
	samples, rows *scratch.Buckets
	endings       map[string]bool // the words in the dataset's fields
}

func isSeparator(r rune) bool { return r == '.' || r == '_' }

// hashOf is the same for a key and for all names that may mean it, which may have other folders and any endings.
func (j *bucketJoiner) hashOf(name string) uint64 {
	stem := path.Base(naming.MemberPath(plainPath(name)))
	for at := strings.LastIndexFunc(stem, isSeparator); at >= 0; at = strings.LastIndexFunc(stem, isSeparator) {
		if word := strings.ToLower(stem[at+1:]); word != "" && !j.endings[word] && !isMediaField(word) {
			break
		}
		stem = strings.TrimSpace(stem[:at]) // as plainPath trims a key
	}
	return xxhash.Sum64String(naming.KeyOf(stem))
}

// sortSamples also chooses the key column, by the table's first rows and the samples that any of their cells may name.
func (j *bucketJoiner) sortSamples(t *table.Table, fetcher *fetch.Fetcher, d *dataset.Dataset) error {
	start, isNamed := *t, map[uint64]bool{}
	start.Rows = func(visit func(table.Row) error) error {
		cells, errEnough := 0, errors.New("enough")
		err := t.Rows(func(row table.Row) error {
			cells += len(row.Cells)
			if cells > probedCells {
				return errEnough
			}
			return visit(row)
		})
		if errors.Is(err, errEnough) {
			return nil
		}
		return err
	}
	for _, name := range t.Header {
		isNamed[j.hashOf(name)] = true
	}
	hasGiven := false
	if err := start.Rows(func(row table.Row) error {
		for _, cell := range row.Cells {
			isNamed[j.hashOf(cell.AsTyped())] = true
		}
		hasGiven = hasGiven || (j.key.given != "" && row.Index(j.key.given) >= 0)
		return nil
	}); err != nil {
		return err
	}
	var named filename.Groups
	number := 0
	if err := eachSample(j.Ctx, fetcher, d, func(key string, endings []string) error {
		hash := j.hashOf(key)
		if isNamed[hash] || number == 0 { // messages give the first as an example
			named.Append(filesOf(key, endings))
		}
		number++
		return j.samples.Add(int(hash%j.count), slices.Concat([]string{strconv.Itoa(number - 1), key}, endings)...)
	}); err != nil {
		return err
	}
	j.use(named)
	if hasGiven {
		j.key.name = j.key.given
		return j.key.checkHeader(t.Header, j.key.name)
	}
	if err := j.key.choose(&start, j.Ctx.Err); err != nil {
		return err
	}
	err := start.Rows(func(row table.Row) error {
		j.key.observe(row, j.finder.find(row.Typed(j.key.name)).sample)
		return nil
	})
	return cmp.Or(err, j.key.checkRivals())
}

func (j *bucketJoiner) sortRow(row table.Row) error {
	name := row.Typed(j.key.name)
	label, err := j.labelOf(row)
	if err != nil {
		return err
	}
	return cmp.Or(j.rows.Add(int(j.hashOf(name)%j.count), name, label.JSON, row.Place.Unit, strconv.Itoa(row.Place.Number)), j.Ctx.Err())
}

func (j *bucketJoiner) joinBucket(bucket int, visit func(int, string, string) error) error {
	var samples filename.Groups
	var numbers []int
	if err := j.samples.Each(bucket, func(record []string) error {
		number, err := strconv.Atoi(record[0])
		numbers = append(numbers, number)
		samples.Append(filesOf(record[1], record[2:]))
		return err
	}); err != nil {
		return err
	}
	j.use(samples)
	if err := j.rows.Each(bucket, func(record []string) error {
		number, err := strconv.Atoi(record[3])
		place := table.Place{Unit: record[2], Number: number}
		return AtRow(table.Row{Place: place}, cmp.Or(err, j.place(j.finder.find(record[0]), record[0], place, Label{JSON: record[1]})))
	}); err != nil {
		return err
	}
	err := j.settle()
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = visit(numbers[i], samples.At(i)[0].Key, j.labels[i].JSON)
	}
	return err
}
