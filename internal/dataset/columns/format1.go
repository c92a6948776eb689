package columns

import (
	"fmt"
	"slices"
	"strings"
)

// Files of format 1 can hold two kinds of wrong value. Whole numbers were stored as doubles. And where a sample's JSON had
// NaN, the name of the next member was taken for its value, so that member was lost.

func (f *File) markRounded() {
	for i, c := range f.Columns {
		f.Columns[i].IsRounded = max(-c.Min, c.Max) >= LeastLarge
	}
}

// jsonFieldOf returns "json." for the column json.score, and "" for one that is not of JSON.
func jsonFieldOf(name string) string {
	if at := strings.Index("."+name, ".json."); at >= 0 {
		return name[:at+len("json.")]
	}
	return ""
}

func (f *File) mayBeMismeasured() bool {
	return f.Format == 1 && slices.ContainsFunc(f.Columns, func(c storedColumn) bool {
		return c.IsRounded || (c.Kind == Text && jsonFieldOf(c.Name) != "")
	})
}

// checkMembers looks for a sample that lacks a member of JSON, and has that member's name as the value of another.
// wanted is the column that is about to be used, which may be lost from every sample.
func (s *Shard) checkMembers(wanted string) error {
	f, field := s.Measured, jsonFieldOf(wanted)
	if field == "" || !f.mayBeMismeasured() {
		return nil
	}
	isMember, present := map[string]bool{wanted[len(field):]: true}, map[string][]bool{}
	for _, c := range f.Columns {
		if member, isOfField := strings.CutPrefix(c.Name, field); isOfField {
			isMember[member] = true
		}
	}
	for _, stored := range f.Columns {
		if stored.Kind != Text || !strings.HasPrefix(stored.Name, field) {
			continue
		}
		c, err := f.Read(stored.ID)
		if err != nil {
			return err
		}
		for place, text := range c.Texts {
			if !c.Has(place) || !isMember[text] {
				continue
			}
			if present[text] == nil {
				if present[text], err = f.samplesWith(field + text); err != nil {
					return err
				}
			}
			if !present[text][place] {
				return fmt.Errorf("%s: an earlier release seems to have misread NaN in its JSON, as %s is %q (shardctl columns SRC measures it again)", s.URL(), c.Name, text)
			}
		}
	}
	return nil
}

// samplesWith says of each sample whether it has a value of any kind under a name.
func (f *File) samplesWith(name string) ([]bool, error) {
	present := make([]bool, f.samples)
	for _, kind := range Kinds {
		c, err := f.Read(ID{name, kind})
		if err != nil {
			return nil, err
		}
		for place := range present {
			present[place] = present[place] || (c != nil && c.Has(place))
		}
	}
	return present, nil
}
