package writer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// classList numbers the classes. Names match however their accents are composed.
type classList struct {
	names   []string
	numbers map[string]int
	// closedBy is where the only classes allowed are from.
	closedBy string
	// values has those of the class column, and once they are settled what each becomes.
	values map[string][]byte
}

func (c *classList) set(names []string) {
	c.names, c.numbers = slices.Clone(names), map[string]int{}
	for i, name := range slices.Backward(names) {
		c.numbers[norm.NFC.String(name)] = i
	}
}

func (c *classList) has(name string) bool {
	_, known := c.numbers[norm.NFC.String(name)]
	return known
}

// adopt returns the numbers of some classes. Known ones keep theirs, and the others follow in the order given.
func (c *classList) adopt(names []string) (numbers []int, err error) {
	joined, numbers := dataset.JoinClassNames(c.names, names)
	if len(joined) > len(c.names) && c.closedBy != "" {
		return nil, fmt.Errorf("the class %q is not among the %d of %s", joined[len(c.names)], len(c.names), c.closedBy)
	}
	c.set(joined)
	return numbers, nil
}

func (c *classList) see(value []byte) {
	if _, seen := c.values[string(value)]; !seen {
		put(&c.values, string(value), nil)
	}
}

// settle numbers the class column's values in sorted order, unless they are all whole numbers already.
func (c *classList) settle() error {
	values := slices.Sorted(maps.Keys(c.values))
	if !slices.ContainsFunc(values, func(value string) bool { return !isWholeNumber(value) || c.has(value) }) {
		for _, value := range values {
			if number, _ := strconv.Atoi(value); c.names != nil && number >= len(c.names) {
				return fmt.Errorf("the class %d is past the %d that have names", number, len(c.names))
			}
			c.values[value] = []byte(value)
		}
		return nil
	}
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = norm.NFC.String(value)
	}
	_, err := c.adopt(slices.Compact(slices.Sorted(slices.Values(names))))
	for i, value := range values {
		c.values[value] = classField(c.numbers[names[i]]).data
	}
	return err
}

// settleClasses also warns of classes that look like one, typed in two ways.
func (in *intake) settleClasses() error {
	c := &in.classes
	if err := c.settle(); err != nil || len(c.values) == 0 {
		return err
	}
	if c.names == nil {
		in.guess("the classes are whole numbers, and are kept as they are")
	}
	var alike tally
	seen := map[string]string{}
	for _, name := range c.names {
		plain := strings.Join(strings.FieldsFunc(strings.ToLower(norm.NFKC.String(name)), func(r rune) bool {
			return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(".,_-'’", r)
		}), "")
		if other, isSeen := seen[plain]; isSeen {
			alike.add("%q and %q", other, name)
		}
		seen[plain] = name
	}
	if alike.count > 0 {
		in.warn("%s from another only in case, spacing or punctuation, such as %v; they are kept apart", alike.counted("class differs", "classes differ"), &alike)
	}
	return nil
}

func isWholeNumber(text string) bool {
	number, err := strconv.Atoi(text)
	return err == nil && strconv.Itoa(number) == text
}

// reuseClasses takes the classes of another dataset, or of a file with one on each line.
func (in *intake) reuseClasses() error {
	if in.opts.ClassesFrom == "" {
		return nil
	}
	place, name, err := in.stores.File(in.ctx, strings.TrimRight(in.opts.ClassesFrom, "/"))
	if err != nil {
		return err
	}
	url := place.URL(name)
	var names []string
	folder, err := in.stores.Folder(in.ctx, in.opts.ClassesFrom)
	if err != nil {
		return err
	}
	manifest, err := folder.Manifest(in.ctx, catalog.PackedSet)
	if manifest != nil {
		names = manifest.Classes
	} else if data, readErr := place.Read(in.ctx, name, catalog.MaxManifestBytes); readErr == nil {
		names, err = in.decoder(url).List(data)
	} else {
		err = cmp.Or(err, fmt.Errorf("neither a packed dataset nor a file of names: %w", readErr))
	}
	switch {
	case err == nil && len(names) == 0:
		err = errors.New("it names no classes")
	case err == nil && in.classes.names != nil && !slices.Equal(in.classes.names, names):
		err = errors.New("its classes are not those of the dataset that is appended to")
	}
	if err != nil {
		return fmt.Errorf("--classes-from %s: %w", url, err)
	}
	in.classes.set(names)
	in.classes.closedBy = url
	return nil
}
