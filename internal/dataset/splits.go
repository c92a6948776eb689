package dataset

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

var (
	letters    = regexp.MustCompile(`[A-Za-z]+`)
	splitWords = map[string]string{
		"train": "train", "training": "train", "test": "test", "testing": "test",
		"val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val",
	}
)

// splitOf returns the split that a path names last, if any, and where that word ends.
func splitOf(file string) (split string, end int) {
	for _, word := range slices.Backward(letters.FindAllStringIndex(file, -1)) {
		if split := splitWords[strings.ToLower(file[word[0]:word[1]])]; split != "" {
			return split, word[1]
		}
	}
	return "", 0
}

// AreSeveralSplits reports whether names are those of different splits, such as train and validation.
func AreSeveralSplits(names []string) bool {
	splits := map[string]bool{"": true}
	for _, name := range names {
		split, _ := splitOf(name)
		splits[split] = true
	}
	return len(splits) > 2
}

// CheckOneSplit refuses the files that were found under a folder if they are of several splits, since training on them
// all would spoil the evaluation. It gives a pattern for each split.
func CheckOneSplit(folder string, files []string) error {
	const mostPatterns = 9
	if !AreSeveralSplits(files) {
		return nil
	}
	var patterns []string
	for _, file := range files {
		_, end := splitOf(file)
		rest := file[end:]
		if strings.Contains(rest, "/") {
			file = file[:end+1] + "**/*" + path.Ext(rest)
		} else if number := strings.IndexAny(rest, "0123456789"); number >= 0 {
			file = file[:end+number] + "*" + path.Ext(rest)
		}
		if pattern := "'" + strings.TrimSuffix(folder, "/") + "/" + file + "'"; end > 0 && len(patterns) < mostPatterns && !slices.Contains(patterns, pattern) {
			patterns = append(patterns, pattern)
		}
	}
	return fmt.Errorf("%s holds several splits, which are not taken for one dataset: name %s (or, to have them all, join those with ::)", folder, strings.Join(patterns, " or "))
}

// CheckOneSplit refuses a folder or a wildcard that gave shards of several splits. Naming each of them is allowed.
func (d *Dataset) CheckOneSplit() error {
	for rest := d.Shards; len(rest) > 0; {
		first := rest[0]
		var files []string
		for ; len(rest) > 0 && rest[0].Item == first.Item; rest = rest[1:] {
			files = append(files, rest[0].Below+catalog.UsualName(rest[0].Name))
		}
		if len(files) > 1 {
			if err := CheckOneSplit(strings.TrimSuffix(first.URL(), first.Below+first.Name), files); err != nil {
				return err
			}
		}
	}
	return nil
}
