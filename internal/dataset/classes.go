package dataset

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/tarshard"
)

// ClassField is the field that holds a sample's class, as a number.
const ClassField = "cls"

// ErrUnknownClass is the fault of a sample whose class needs another number, and has no name to find that by.
var ErrUnknownClass = errors.New("its class cannot be joined by name")

// addList returns the Shard.ClassList that stands for a manifest's names.
func (c *classNames) addList(names []string) int {
	if len(names) == 0 {
		return 0
	}
	i := slices.IndexFunc(c.ClassLists, func(list []string) bool { return slices.Equal(list, names) })
	if i < 0 {
		i, c.ClassLists = len(c.ClassLists), append(c.ClassLists, names)
	}
	return i + 1
}

// JoinClasses gives datasets that were opened separately one list of classes, as if they had been opened as a::b.
// Call it before their shards are read.
func JoinClasses(datasets ...*Dataset) {
	var joined []string
	for _, d := range datasets {
		tables := make([][][]byte, len(d.ClassLists)+1)
		for i, names := range d.ClassLists {
			var numbers []int
			joined, numbers = JoinClassNames(joined, names)
			tables[i+1] = classTexts(numbers)
		}
		for _, shard := range d.Shards {
			shard.joinedClasses = tables[shard.ClassList]
		}
	}
	for _, d := range datasets {
		d.Classes = joined
	}
}

// CheckClasses refuses to read fields, which are all if nil, where some shards name their classes and others only number
// them: a 0 of theirs may be the others' cat, or a class of its own.
func (d *Dataset) CheckClasses(fields []string) error {
	if d.UnnamedClasses == "" || d.Classes == nil || (fields != nil && !slices.Contains(fields, ClassField)) {
		return nil
	}
	return fmt.Errorf("%s has no names for its classes, so its numbers may not mean what the other shards' do "+
		"(run shardctl index on its dataset, with --classes-from if it has classes)", d.UnnamedClasses)
}

// JoinClassNames appends the names that known lacks, and returns each name's number in the result. Names match however
// their accents are composed. Two classes of one name, like ImageNet's two cranes, stay apart and match in order.
func JoinClassNames(known, names []string) (joined []string, numbers []int) {
	joined, numbers = slices.Clip(known), make([]int, len(names))
	unmatched := make(map[string][]int, len(known))
	for number, name := range known {
		name = norm.NFC.String(name)
		unmatched[name] = append(unmatched[name], number)
	}
	for i, name := range names {
		composed := norm.NFC.String(name)
		if matches := unmatched[composed]; len(matches) > 0 {
			numbers[i], unmatched[composed] = matches[0], matches[1:]
		} else {
			numbers[i], joined = len(joined), append(joined, name)
		}
	}
	return joined, numbers
}

// classTexts writes out the new numbers once, so that no sample has to. It returns nil if no number changes.
func classTexts(numbers []int) [][]byte {
	if slices.IsSorted(numbers) && (len(numbers) == 0 || numbers[len(numbers)-1] == len(numbers)-1) {
		return nil
	}
	texts := make([][]byte, len(numbers))
	for i, number := range numbers {
		texts[i] = slices.Clip([]byte(strconv.Itoa(number)))
	}
	return texts
}

// StoredClasses returns the names that a shard's cls counts through as it is stored, or nil.
func (d *Dataset) StoredClasses(shard *Shard) []string {
	if shard.ClassList == 0 {
		return nil
	}
	return d.ClassLists[shard.ClassList-1]
}

// IsRenumbered reports whether the shard's stored classes have other numbers in the joined list.
func (s *Shard) IsRenumbered() bool { return s.joinedClasses != nil }

// JoinedClass turns the stored content of the field cls into its number in the joined list. It allocates nothing, and
// the result is shared, so it must not be changed. A negative number means no class, and is kept.
func (s *Shard) JoinedClass(stored []byte) ([]byte, error) {
	if s.joinedClasses == nil {
		return stored, nil
	}
	number, err := strconv.Atoi(string(bytes.TrimSpace(bytes.TrimPrefix(stored, []byte("\ufeff")))))
	switch {
	case err != nil || number >= len(s.joinedClasses):
		return nil, fmt.Errorf("%w: its cls is %.20q, and the manifest names 0 to %d", ErrUnknownClass, stored, len(s.joinedClasses)-1)
	case number < 0:
		return stored, nil
	}
	return s.joinedClasses[number], nil
}

// RenumberClass applies JoinedClass to a sample's field cls, if it has one. Call it once for a sample.
func (s *Shard) RenumberClass(fields []tarshard.Field) (err error) {
	if s.joinedClasses == nil {
		return nil
	}
	for i, field := range fields {
		if field.Name == ClassField {
			fields[i].Data, err = s.JoinedClass(field.Data)
		}
	}
	return err
}
