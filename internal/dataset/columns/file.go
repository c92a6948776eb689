package columns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/store"
)

// ErrDamaged means that a file of columns is not as it was written.
var ErrDamaged = errors.New("damaged columns")

// File is an open file of one shard's columns. A nil File has none.
type File struct {
	footer
	parquet *parquet.File
	content *object
	samples int
}

// Open reads the footer of a shard's file. It returns nil if there is no such file.
func Open(ctx context.Context, shard *dataset.Shard, name string) (*File, error) {
	content, err := openObject(ctx, shard, name)
	if isAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", shard.Index.URL(name), err)
	}
	f := &File{content: content, samples: int(shard.Samples)}
	err = f.guarded(func() (err error) {
		f.parquet, err = parquet.OpenFile(content, content.size, parquet.SkipMagicBytes(true), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true),
			parquet.OptimisticRead(true), parquet.ReadBufferSize(256<<10))
		if err != nil {
			return err
		}
		text, _ := f.parquet.Lookup(footerKey)
		if sum, _ := f.parquet.Lookup(sumKey); sum != checksum(text) {
			return errors.New("the footer fails its checksum")
		}
		if err := json.Unmarshal([]byte(text), &f.footer); err != nil || f.Format > format {
			return err
		}
		if f.Digest != shard.ID() || f.parquet.NumRows() != shard.Samples {
			return fmt.Errorf("they are not those of %s", shard.Name)
		}
		if f.Format == 1 {
			f.markRounded()
		}
		return nil
	})
	if err == nil && f.Format > format {
		err = fmt.Errorf("%s has format %d, and this release reads up to %d (upgrade shardctl)", shard.Index.URL(name), f.Format, format)
	}
	return f, err
}

// AreSound reads all of a shard's measured columns. It is false if they are missing, damaged or incomplete, or may have
// been measured wrongly.
func AreSound(ctx context.Context, shard *dataset.Shard) (bool, error) {
	f, err := Open(ctx, shard, shard.ColumnsName())
	for i := 0; f != nil && err == nil && i < len(f.Columns); i++ {
		_, err = f.Read(f.Columns[i].ID)
	}
	if errors.Is(err, ErrDamaged) {
		return false, nil
	}
	return f != nil && len(f.Unmeasured) == 0 && !f.mayBeMismeasured(), err
}

// guarded tells a failure of the store from damage, on some of which the library panics.
func (f *File) guarded(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if url := f.content.place.URL(f.content.name); f.content.failure != nil {
			err = fmt.Errorf("%s: %w", url, f.content.failure)
		} else if err != nil {
			err = fmt.Errorf("%s: %w: %w (shardctl columns measures a shard again; added columns must be deleted and added again)", url, ErrDamaged, err)
		}
	}()
	return read()
}

// Stats describes the file's columns.
func (f *File) Stats() (stats []Stats) {
	if f != nil {
		for _, c := range f.Columns {
			stats = append(stats, c.Stats)
		}
	}
	return stats
}

// Has reports whether the file has a column of that name, of any kind.
func (f *File) Has(name string) bool {
	return f != nil && slices.ContainsFunc(f.Columns, func(c storedColumn) bool { return c.Name == name })
}

// Read returns a column, or nil if the file lacks it.
func (f *File) Read(id ID) (*Column, error) {
	if f == nil {
		return nil, nil
	}
	i := slices.IndexFunc(f.Columns, func(c storedColumn) bool { return c.ID == id })
	if i < 0 {
		return nil, nil
	}
	stored := f.Columns[i]
	c := &Column{ID: id, Numbers: make([]float64, 0, f.samples), TooLong: int(stored.TooLong), IsRounded: stored.IsRounded}
	return c, f.guarded(func() error {
		if err := c.readPages(f.parquet.Root().Column(stored.Path).Pages(), f.samples, stored.Min >= 0); err != nil {
			return err
		}
		if len(c.Numbers) != f.samples || c.Stats() != stored.Stats { // Parquet's checksums leave out its own footer
			return fmt.Errorf("the column %q is not as its footer says", id.Name)
		}
		return nil
	})
}

func (c *Column) readPages(pages parquet.Pages, samples int, isUnsigned bool) error {
	defer pages.Close()
	buffer := make([]parquet.Value, min(samples+1, valuesAtOnce))
	for len(c.Numbers) < samples {
		page, err := pages.ReadPage()
		if err != nil {
			return err
		}
		for values := page.Values(); err == nil && len(c.Numbers) <= samples; {
			var count int
			count, err = values.ReadValues(buffer)
			for _, v := range buffer[:count] {
				c.appendValue(v, isUnsigned)
			}
		}
		parquet.Release(page)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

func (c *Column) appendValue(v parquet.Value, isUnsigned bool) {
	number, text := 0.0, ""
	switch {
	case v.IsNull():
		number = math.NaN()
	case v.Kind() == parquet.Double:
		number = v.Double()
	case v.Kind() == parquet.Int64:
		whole := Whole(v.Int64())
		if isUnsigned {
			whole = Whole(v.Uint64())
		}
		if whole.IsLarge() {
			c.SetValue(len(c.Numbers), Value{Exact: whole})
			return
		}
		number = whole.Float
	case v.Kind() == parquet.ByteArray:
		text = string(v.ByteArray())
	case v.Boolean():
		number = 1
	}
	c.Numbers = append(c.Numbers, number)
	if c.Kind == Text {
		c.Texts = append(c.Texts, text)
	}
}

// object reads a file at any offset. A small one takes a single request.
type object struct {
	ctx     context.Context
	place   dataset.Place
	name    string
	version string
	size    int64
	whole   []byte
	failure error
}

func openObject(ctx context.Context, shard *dataset.Shard, name string) (*object, error) {
	const small = 512 << 10
	place := shard.Index
	if shard.ReadStaged != nil {
		data, err := shard.ReadStaged(name)
		return &object{place: place, name: name, size: int64(len(data)), whole: data}, err
	}
	body, found, err := place.Store.Get(ctx, place.Path(name), store.Range{})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	o := &object{ctx: ctx, place: place, name: name, version: found.Version, size: found.Size}
	if found.Size <= small { // also where a web server does not tell
		o.whole, err = io.ReadAll(io.LimitReader(body, maxFileBytes))
		o.size = int64(len(o.whole))
	}
	return o, err
}

const maxFileBytes = 4 << 30

func (o *object) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < 0 || offset >= o.size || len(p) == 0 {
		return 0, io.EOF
	}
	wanted := p[:min(int64(len(p)), o.size-offset)]
	if o.whole != nil {
		copy(wanted, o.whole[offset:])
	} else {
		o.failure = o.fetch(wanted, offset)
	}
	if o.failure != nil {
		return 0, o.failure
	}
	if len(wanted) < len(p) {
		err = io.EOF
	}
	return len(wanted), err
}

func (o *object) fetch(p []byte, offset int64) error {
	body, _, err := o.place.Store.Get(o.ctx, o.place.Path(o.name), store.Range{Offset: offset, Length: int64(len(p)), Version: o.version})
	if errors.Is(err, store.ErrChanged) {
		return errReplaced(o.place)
	}
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.ReadFull(body, p)
	return err
}
