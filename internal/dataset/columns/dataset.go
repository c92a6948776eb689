package columns

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// ErrMissing means that a shard has not been measured.
var ErrMissing = errors.New("no columns")

// Shard is the columns of one shard: those that were measured, and under other names those that were added.
type Shard struct {
	*dataset.Shard
	// Measured is nil for Parquet until it is needed.
	Measured *File

	ctx            context.Context
	added          *File
	isAddedOpen    bool
	checkNotAdding func() error
	unnamedClasses error
	joined         *joinedColumns
}

// samplesAtOnce bounds the memory of the shards that Each has open.
const samplesAtOnce = 1 << 20

// Each opens the columns of every shard, and calls visit for several at once.
func Each(ctx context.Context, d *dataset.Dataset, visit func(number int, shard *Shard) error) error {
	return eachWith(ctx, d, newJoinedColumns(ctx, d), visit)
}

func eachWith(ctx context.Context, d *dataset.Dataset, joined *joinedColumns, visit func(number int, shard *Shard) error) error {
	if !d.Indexed {
		return fmt.Errorf("shards without an index have %w (shardctl index SRC makes both)", ErrMissing)
	}
	atOnce, largest, checks := runtime.GOMAXPROCS(0), int64(1), map[dataset.Place]func() error{}
	for _, shard := range d.Shards {
		largest = max(largest, shard.Samples)
		if shard.Index.IsRemote() {
			atOnce = max(atOnce, 32)
		}
		if checks[shard.Index] == nil {
			checks[shard.Index] = sync.OnceValue(func() error { return checkNotAdding(ctx, shard.Index) })
		}
	}
	unnamedClasses := d.CheckClasses(nil)
	return routine.Each(ctx, min(atOnce, max(2, int(samplesAtOnce/largest))), d.Shards, func(ctx context.Context, number int, shard *dataset.Shard) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		opened := &Shard{Shard: shard, ctx: ctx, checkNotAdding: checks[shard.Index], unnamedClasses: unnamedClasses, joined: joined}
		if shard.Parquet == nil {
			if err := opened.openMeasured(); err != nil {
				return err
			}
		}
		return visit(number, opened)
	})
}

// Added opens the columns that came from tables. It returns nil if there are none.
func (s *Shard) Added() (_ *File, err error) {
	if s.isAddedOpen {
		return s.added, nil
	}
	isStaged := s.ReadStaged != nil // and so cannot change
	if !isStaged {
		if err := s.checkNotAdding(); err != nil {
			return nil, err
		}
	}
	s.added, err = Open(s.ctx, s.Shard, s.AddedColumnsName())
	if err == nil && !isStaged {
		err = noteAddedVersion(s.Shard, s.added.version())
	}
	s.isAddedOpen = err == nil
	return s.added, err
}

// WasNeverGiven reports, after Read, whether no table with a column was ever added to the shard. A file of format 1 does
// not tell that from a table which had no row for the shard.
func (s *Shard) WasNeverGiven(name string) bool {
	return s.isAddedOpen && !s.added.Has(name) && (s.added == nil || s.added.Format > 1)
}

// Read returns a column with an entry for each sample. isFound is false, and no sample has a value, if the shard lacks it.
func (s *Shard) Read(id ID) (c *Column, isFound bool, err error) {
	if s.joined.mayReplace(id.Name) {
		if c, err = s.joined.read(s.ctx, s.Shard, id); c != nil || err != nil {
			return c, err == nil, err
		}
	}
	if s.Parquet != nil {
		c, err = s.readOwn(id)
	}
	if c == nil && err == nil {
		c, err = s.readStored(id)
	}
	if c != nil && err == nil && id.Name == Key && s.IsTable() {
		s.numberKeys(c)
	}
	if c != nil && err == nil && id == classID {
		err = s.unnamedClasses
	}
	if c != nil && err == nil && id == classID && s.IsRenumbered() {
		err = s.renumber(c)
	}
	if c == nil && err == nil {
		c, err = s.joined.read(s.ctx, s.Shard, id)
	}
	if c != nil || err != nil {
		return c, err == nil, err
	}
	if !s.isMeasured() {
		err = checkMeasurable(s.Shard, id.Name)
	}
	c = &Column{ID: id}
	c.pad(int(s.Samples))
	return c, false, err
}

// numberKeys fills in the keys that rows get from their number, which are not stored.
func (s *Shard) numberKeys(c *Column) {
	for place, key := range c.Texts {
		if key == "" {
			c.Set(place, 0, rows.NumberedKey(s.Stem, int64(place)))
		}
	}
}

// IsAdded reports, after Read, whether a column is neither the shard's own nor measured.
func (s *Shard) IsAdded(name string) bool { return s.Measured != nil && !s.Measured.Has(name) }

func (s *Shard) readStored(id ID) (_ *Column, err error) {
	if err := s.openMeasured(); err != nil {
		return nil, err
	}
	file := s.Measured
	if reason := file.Unmeasured[id.Name]; reason != "" {
		return nil, fmt.Errorf("%s: the column %q was not measured, and shardctl columns SRC does that once this is put right: %s", s.URL(), id.Name, reason)
	}
	if err := s.checkMembers(id.Name); err != nil {
		return nil, err
	}
	if !file.Has(id.Name) {
		if file.IsTruncated && strings.Contains(id.Name, "json.") {
			return nil, fmt.Errorf("%s has more than the limit of %d columns, and %q may be one that was left out (add it with shardctl columns --from)", s.URL(), MaxColumns, id.Name)
		}
		if file, err = s.Added(); err != nil {
			return nil, err
		}
	}
	return file.Read(id)
}

var classID = ID{dataset.ClassField, Number}

// renumber gives classes the numbers that readers get, where datasets were joined.
func (s *Shard) renumber(c *Column) error {
	for place, stored := range c.Numbers {
		if !c.Has(place) {
			continue
		}
		joined, err := s.JoinedClass(strconv.AppendInt(nil, int64(stored), 10))
		if err != nil {
			return fmt.Errorf("%s: %w", s.URL(), err)
		}
		c.Numbers[place], _ = strconv.ParseFloat(string(joined), 64) // it is a number
	}
	return nil
}

// OwnStats describes the columns that were not added.
func (s *Shard) OwnStats() ([]Stats, error) {
	if err := s.openMeasured(); err != nil || s.isMeasured() {
		return s.Measured.Stats(), err
	}
	return s.footerStats()
}

// Stats describes the shard's columns.
func (s *Shard) Stats() ([]Stats, error) {
	own, err := s.OwnStats()
	if err != nil {
		return nil, err
	}
	added, err := s.Added()
	stats := slices.DeleteFunc(added.Stats(), func(c Stats) bool {
		return slices.ContainsFunc(own, func(other Stats) bool { return other.Name == c.Name })
	})
	for _, measured := range own {
		if measured.ID == classID && s.IsRenumbered() && s.unnamedClasses == nil && err == nil {
			var classes *Column
			if classes, _, err = s.Read(classID); err == nil {
				measured = classes.Stats()
			}
		}
		stats = append(stats, measured)
	}
	return stats, err
}

// List sums up the columns of some datasets, in order of name, from the files' footers. Those that only a joined dataset
// has are described as they are there.
func List(ctx context.Context, datasets ...*dataset.Dataset) (all []Stats, err error) {
	for _, d := range datasets {
		lists, err := listWithJoins(ctx, d)
		if err != nil {
			return nil, err
		}
		own := lists[0]
		for i, joined := range slices.Backward(lists[1:]) {
			own = slices.DeleteFunc(slices.Clone(own), func(c Stats) bool {
				return slices.Contains(lists[0], c) && isReplaced(c, lists[0], d.Joins[i].Fields) && slices.ContainsFunc(joined, func(other Stats) bool { return other.ID == c.ID })
			})
			own = Merge(own, slices.DeleteFunc(joined, func(c Stats) bool {
				return slices.ContainsFunc(own, func(known Stats) bool { return known.Name == c.Name })
			}))
		}
		all = Merge(all, own)
	}
	return all, nil
}

func listOwn(ctx context.Context, d *dataset.Dataset) (all []Stats, err error) {
	var mu sync.Mutex
	err = eachWith(ctx, d, nil, func(_ int, shard *Shard) error {
		stats, err := shard.Stats()
		mu.Lock()
		defer mu.Unlock()
		all = Merge(all, stats)
		return err
	})
	return all, err
}

// Merge sums up the columns of two sets of samples, in order of name.
func Merge(a, b []Stats) []Stats {
	byID := map[ID]Stats{}
	for _, stats := range slices.Concat(a, b) {
		sum := byID[stats.ID]
		sum.Merge(stats)
		byID[stats.ID] = sum
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b Stats) int { return compareIDs(a.ID, b.ID) })
}

// Distinct leaves out the key, and columns such as jpg.width where they only repeat width.
func Distinct(all []Stats) []Stats {
	return slices.DeleteFunc(slices.Clone(all), func(c Stats) bool {
		dot := strings.LastIndexByte(c.Name, '.')
		if dot < 0 || !slices.Contains(Dimensions[:], c.Name[dot+1:]) || strings.HasSuffix(c.Name[:dot], "json") {
			return c.Name == Key
		}
		c.Name = c.Name[dot+1:]
		return slices.Contains(all, c)
	})
}

// Unknown is the error for a column that is not among all.
func Unknown(id ID, all []Stats) error {
	if i := slices.IndexFunc(all, func(c Stats) bool { return c.Name == id.Name }); i >= 0 {
		return fmt.Errorf("the column %q holds %ss, and not %ss (%s)", id.Name, all[i].Kind, id.Kind, Describe(all))
	}
	return fmt.Errorf("there is no column %q (%s)", id.Name, Describe(all))
}

// Describe lists columns for a message.
func Describe(all []Stats) string {
	const most = 40
	var described []string
	for _, c := range Distinct(all) {
		if len(described) == most {
			described = append(described, "and more, which shardctl columns lists")
			break
		}
		described = append(described, c.Name+": "+c.Range())
	}
	return "the columns are " + strings.Join(described, ", ")
}

// Range is the least and the greatest number, or else the kind.
func (s Stats) Range() string {
	short := func(number float64) string {
		if number == math.Trunc(number) && math.Abs(number) < 1e15 {
			return strconv.FormatFloat(number, 'f', 0, 64)
		}
		return strconv.FormatFloat(number, 'g', 6, 64)
	}
	if s.Kind != Number {
		return string(s.Kind)
	}
	return short(s.Min) + " to " + short(s.Max)
}

// Numbers calls visit with each shard's values, in any order but never at once. They are NaN where a sample has none.
// hash changes if any of them does.
func Numbers(ctx context.Context, d *dataset.Dataset, name string, visit func(shard int, values []float64)) (hash string, err error) {
	var mu sync.Mutex
	id, sums, isKnown := ID{name, Number}, make([]byte, sha256.Size*len(d.Shards)), false
	if err := Each(ctx, d, func(number int, shard *Shard) error {
		c, isFound, err := shard.Read(id)
		if err != nil {
			return err
		}
		bits := make([]byte, 0, 8*len(c.Numbers))
		for _, value := range c.Numbers {
			bits = binary.LittleEndian.AppendUint64(bits, math.Float64bits(value))
		}
		sum := sha256.Sum256(bits)
		copy(sums[number*sha256.Size:], sum[:])
		mu.Lock()
		defer mu.Unlock()
		isKnown = isKnown || isFound
		visit(number, c.Numbers)
		return nil
	}); err != nil {
		return "", err
	}
	if !isKnown {
		all, err := List(ctx, d)
		if err != nil {
			return "", err
		}
		return "", Unknown(id, all)
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(sums)), nil
}
