package stages

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// fieldCounter counts the samples that have each set of fields.
type fieldCounter struct {
	sets    []fieldSet
	numbers map[string]int32
	id      []byte // a buffer
}

// fieldSet is a set of fields, with the samples that have exactly those.
type fieldSet struct {
	fields  []string
	samples int64
	example string
}

func (c *fieldCounter) count(s *source.Sample) {
	c.id = c.id[:0]
	for _, f := range s.Fields {
		c.id = append(append(c.id, f.Name...), 0)
	}
	number, known := c.numbers[string(c.id)]
	if !known {
		id := string(c.id)
		number, c.sets = int32(len(c.sets)), append(c.sets, fieldSet{fields: strings.Split(id[:len(id)-1], "\x00"), example: strings.Clone(s.Key)})
		c.numbers[id] = number
	}
	s.FieldSet = number
	c.sets[number].samples++
}

// mergeFormats takes jpg, png and the like for one field, where no sample has two of them.
func (c *fieldCounter) mergeFormats(isOfKind func(field string) bool) {
	isFormat := func(field string) bool { return !strings.Contains(field, ".") && isOfKind(field) }
	names := map[string]bool{}
	for _, k := range c.sets {
		formats := slices.DeleteFunc(slices.Clone(k.fields), func(field string) bool { return !isFormat(field) })
		if len(formats) > 1 {
			return
		} else if len(formats) == 1 {
			names[formats[0]] = true
		}
	}
	merged := strings.Join(slices.Sorted(maps.Keys(names)), " or ")
	for _, k := range c.sets {
		if i := slices.IndexFunc(k.fields, isFormat); i >= 0 {
			k.fields[i] = merged
		}
	}
}

// mayBeListed reports whether a field is a file of the kind that a row may have any number of.
func mayBeListed(field string) bool {
	field, _, _ = strings.Cut(field, " or ")
	return decode.IsImageField(field) || sound.IsField(field) || ffmpeg.IsVideoField(field)
}

// report reports the fields that some samples lack, and returns the sets of fields to leave out. Only a field that at
// least half have, or that a flag names, is required: otherwise one stray file would make all other samples incomplete.
func (c *fieldCounter) report(in *source.Intake) (skipped map[int32]bool, err error) {
	const maxReports = 8
	opts := in.Opts
	c.mergeFormats(decode.IsImageField)
	c.mergeFormats(sound.IsField)
	c.mergeFormats(func(field string) bool { return ffmpeg.IsVideoField(field) || ffmpeg.MayBeVideoField(field) })
	having, total := map[string]int64{}, int64(0)
	for _, k := range c.sets {
		for _, field := range k.fields {
			having[field] += k.samples
		}
		total += k.samples
	}
	for _, field := range opts.Fields {
		isAmong := func(names string) bool {
			return slices.Contains(strings.Split(strings.ToLower(names), " or "), strings.ToLower(field))
		}
		if !slices.ContainsFunc(slices.Collect(maps.Keys(having)), isAmong) && total > 0 {
			return nil, setting.Errorf("{fields}: no sample has the field %s", field)
		}
	}
	asked := map[string]bool{"json": opts.Labels != "", "cls": opts.ClassColumn != "", "txt": opts.CaptionColumn != ""}
	for _, column := range [][2]string{{"cls", opts.ClassColumn}, {"txt", opts.CaptionColumn}} {
		if asked[column[0]] && having[column[0]] == 0 && total > 0 && opts.Fields == nil {
			opts.Logger.Warn(fmt.Sprintf("no sample has the field %s, as the column %q has no values", column[0], column[1]))
		}
	}
	skipped = map[int32]bool{}
	var reports []string
	for _, field := range slices.Sorted(maps.Keys(having)) {
		isExpected := 2*having[field] >= total || asked[field] || opts.Fields != nil
		isOfList := in.HasLists && opts.Fields == nil && mayBeListed(field)
		if having[field] == total || isOfList || (!isExpected && len(reports) > maxReports) {
			continue
		}
		var examples source.Tally
		for number, k := range c.sets {
			if slices.Contains(k.fields, field) != isExpected {
				examples.Add("%q", k.example)
				skipped[int32(number)] = skipped[int32(number)] || (isExpected && opts.Incomplete == source.Skip)
			}
		}
		if isExpected {
			reports = append(reports, fmt.Sprintf("%d of %d samples lack the field %s, such as %v", total-having[field], total, field, &examples)+
				map[string]string{"": setting.Spell(" (they are packed; see {incomplete})"), source.Skip: ", and are left out"}[opts.Incomplete])
		} else {
			reports = append(reports, fmt.Sprintf("only %d of %d samples have the field %s, such as %v", having[field], total, field, &examples)+
				map[string]string{source.Skip: setting.Spell(" (name it in {fields} to skip the others)")}[opts.Incomplete])
		}
	}
	if len(reports) > maxReports {
		reports = append(reports[:maxReports], setting.Spell("more fields are missing from some samples ({dry-run} counts them)"))
	}
	if opts.Incomplete == source.Fail && reports != nil {
		return nil, errors.New(strings.Join(reports, "; "))
	}
	for _, report := range reports {
		opts.Logger.Warn(report)
	}
	return skipped, nil
}
