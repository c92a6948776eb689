package source

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// classList numbers the classes. Names match however their accents are composed.
type classList struct {
	Names   []string
	numbers map[string]int
	// isClosed allows no other classes.
	isClosed bool
	// Values has those of the class column, and once they are settled what each becomes.
	Values map[string][]byte
}

func (c *classList) set(names []string) {
	c.Names, c.numbers = slices.Clone(names), map[string]int{}
	for i, name := range slices.Backward(names) {
		c.numbers[norm.NFC.String(name)] = i
	}
}

// Has reports whether a class is known.
func (c *classList) Has(name string) bool {
	_, known := c.numbers[norm.NFC.String(name)]
	return known
}

// Adopt returns the numbers of some classes. Known ones keep theirs, and the others follow in the order given.
func (c *classList) Adopt(names []string) (numbers []int, err error) {
	joined, numbers := dataset.JoinClassNames(c.Names, names)
	if len(joined) > len(c.Names) && c.isClosed {
		return nil, setting.Errorf("the class %q is not among the %d of {classes-from}", joined[len(c.Names)], len(c.Names))
	}
	c.set(joined)
	return numbers, nil
}

// Note records a value of the class column, to be numbered later.
func (c *classList) Note(value []byte) {
	if _, seen := c.Values[string(value)]; !seen {
		c.Values[string(value)] = nil
	}
}

// numberValues numbers the class column's values in sorted order, unless they are all whole numbers already.
func (c *classList) numberValues() error {
	values := slices.Sorted(maps.Keys(c.Values))
	if !slices.ContainsFunc(values, func(value string) bool { return !isWholeNumber(value) || c.Has(value) }) {
		for _, value := range values {
			if number, _ := strconv.Atoi(value); c.Names != nil && number >= len(c.Names) {
				return fmt.Errorf("the class %d is past the %d that have names", number, len(c.Names))
			}
			c.Values[value] = []byte(value)
		}
		return nil
	}
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = norm.NFC.String(value)
	}
	_, err := c.Adopt(slices.Compact(slices.Sorted(slices.Values(names))))
	for i, value := range values {
		c.Values[value] = ClassField(c.numbers[names[i]]).Data
	}
	return err
}

// NumberClasses numbers the values of the class column, and warns of names that look like one class typed in two ways.
func (in *Intake) NumberClasses() error {
	c := &in.Classes
	if err := c.numberValues(); err != nil || len(c.Values) == 0 {
		return err
	}
	if c.Names == nil {
		in.Guess("the classes are whole numbers, and are kept as they are")
	}
	var alike Tally
	seen := map[string]string{}
	for _, name := range c.Names {
		plain := strings.Join(strings.FieldsFunc(strings.ToLower(norm.NFKC.String(name)), func(r rune) bool {
			return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(".,_-'’", r)
		}), "")
		if other, isSeen := seen[plain]; isSeen {
			alike.Add("%q and %q", other, name)
		}
		seen[plain] = name
	}
	if alike.Count > 0 {
		in.Warn("%s from another only in case, spacing or punctuation, such as %v; they are kept apart", alike.Counted("class differs", "classes differ"), &alike)
	}
	return nil
}

func isWholeNumber(text string) bool {
	number, err := strconv.Atoi(text)
	return err == nil && strconv.Itoa(number) == text
}

// ReuseClasses takes the classes of another dataset, or of a file with one on each line.
func (in *Intake) ReuseClasses() error {
	if in.Opts.ClassesFrom == "" {
		return nil
	}
	fetcher, err := fetch.New(fetch.Config{S3: in.Opts.S3, CacheDir: fetch.CacheOff, Log: in.Opts.Logger})
	if err != nil {
		return err
	}
	defer fetcher.Close()
	names, err := fetcher.ReadClasses(in.Ctx, in.Opts.ClassesFrom, in.Decoder())
	if err != nil {
		return err
	}
	if in.Classes.Names != nil && !slices.Equal(in.Classes.Names, names) {
		return setting.Errorf("{classes-from}: its classes are not those of the dataset that is appended to")
	}
	in.Classes.set(names)
	in.Classes.isClosed = true
	return nil
}
