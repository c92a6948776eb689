package export

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

const shardsAtOnce = 16

// wids writes one list of all the shards. Where a pattern picks one set of a folder, the list is named after it.
func (x *exporter) wids(ctx context.Context) error {
	if err := cmp.Or(x.refuseCompression("wids"), x.refuseRenumbering("wids")); err != nil {
		return err
	}
	type entry struct {
		URL     string `json:"url"`
		Samples int64  `json:"nsamples"`
		Size    int64  `json:"filesize"`
	}
	var list []entry
	place, set := x.shards[0].Index, catalog.SetOf(x.shards[0].Name)
	name := set + ".wids.json"
	for _, shard := range x.shards {
		url := shard.Name // so that the folder can be moved
		if shard.Place != place {
			url = shard.URL()
		}
		list = append(list, entry{url, shard.Samples, shard.Size})
		if shard.InFolder || catalog.SetOf(shard.Name) != set {
			name = "wids.json"
		}
	}
	if err := x.warnOfWidsNames(ctx); err != nil {
		return err
	}
	return x.putJSON(ctx, place, name, map[string]any{"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": list})
}

// warnOfWidsNames looks for names that do not fit a tar header's own field, which is all that wids reads.
func (x *exporter) warnOfWidsNames(ctx context.Context) error {
	const headerNameBytes = 100
	var mu sync.Mutex
	count, example := 0, ""
	err := routine.Each(ctx, shardsAtOnce, x.shards, func(ctx context.Context, _ int, shard *dataset.Shard) error {
		return visitSamples(ctx, shard, func(sample catalog.Sample, _ int64) {
			for _, member := range sample.Members {
				if name := sample.Key + "." + member.Ending; len(name) > headerNameBytes || strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
					mu.Lock()
					count++
					if example == "" || name < example {
						example = name
					}
					mu.Unlock()
				}
			}
		})
	})
	if count > 0 {
		x.log.Warn(fmt.Sprintf("%s not ASCII or over %d bytes, such as %q: wids cuts such names, and may then join or mix up their samples", english.Plural(count, "file name is", "file names are"), headerNameBytes, example))
	}
	return err
}

func (x *exporter) openCLIP(ctx context.Context) error {
	for _, shards := range x.byFolder() {
		if err := x.update(ctx, shards[0].Index, "sizes.json", func(sizes object) (err error) {
			for _, shard := range shards {
				err = errors.Join(err, sizes.set(shard.Name, shard.Samples))
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

type timmSplit struct {
	Name      string   `json:"name"`
	Samples   int64    `json:"num_samples"`
	Filenames []string `json:"filenames"`
	Lengths   []int64  `json:"shard_lengths"`
}

// timm wants all splits under one root, so the file goes to the folder that holds them all.
func (x *exporter) timm(ctx context.Context) error {
	if err := x.refuseRenumbering("timm"); err != nil {
		return err
	}
	root := x.shards[0].Index
	for _, shard := range x.shards {
		if shard.Index.Store != root.Store {
			return errors.New("timm reads from under one root, and these shards lie in several stores")
		}
		for root.Dir != "" && !strings.HasPrefix(shard.Index.Dir+"/", root.Dir+"/") {
			root.Dir = root.Dir[:max(0, strings.LastIndexByte(root.Dir, '/'))]
		}
	}
	splits := map[string]timmSplit{}
	for _, shard := range x.shards {
		name := splitOf(shard)
		s := splits[name]
		file := strings.TrimPrefix(shard.Index.Path(shard.Name)[len(root.Dir):], "/")
		splits[name] = timmSplit{name, s.Samples + shard.Samples, append(s.Filenames, file), append(s.Lengths, shard.Samples)}
	}
	return x.update(ctx, root, "_info.json", func(info object) (err error) {
		var all object
		if old, has := info["splits"]; has {
			err = json.Unmarshal(old, &all)
		}
		if all == nil {
			all = object{}
		}
		for name, split := range splits {
			err = errors.Join(err, all.set(name, split))
		}
		return errors.Join(err, info.set("splits", all))
	})
}

var (
	words      = regexp.MustCompile(`[a-z]+`)
	splitWords = map[string]string{"train": "train", "val": "validation", "valid": "validation", "validation": "validation", "test": "test"}
)

// splitOf goes by the shard's name, then by its folder's, and gives the names that timm's scripts use by default.
func splitOf(shard *dataset.Shard) string {
	for _, word := range slices.Backward(words.FindAllString(strings.ToLower(path.Base(shard.Place.Dir)+"/"+shard.Name), -1)) {
		if split := splitWords[word]; split != "" {
			return split
		}
	}
	return "train"
}

func (x *exporter) dali(ctx context.Context) error {
	if err := x.refuseCompression("DALI"); err != nil {
		return err
	}
	for _, shard := range x.shards {
		if shard.Samples == 0 {
			return fmt.Errorf("%s: DALI refuses a shard without samples (name the others, as in train-{000..146}.tar)", shard.URL())
		}
		x.written = append(x.written, shard.Index.URL(daliName(shard)))
	}
	return routine.Each(ctx, shardsAtOnce, x.shards, func(ctx context.Context, _ int, shard *dataset.Shard) error {
		index := fmt.Appendf(nil, "v1.2 %d\n", shard.Samples)
		if err := visitSamples(ctx, shard, func(sample catalog.Sample, base int64) {
			for _, member := range sample.Members {
				index = fmt.Appendf(index, "%s %d %d %s ", oneWord(member.Ending), base+member.Offset, member.Size, oneWord(sample.Key+"."+member.Ending))
			}
			index[len(index)-1] = '\n'
		}); err != nil {
			return err
		}
		return shard.Index.Put(ctx, daliName(shard), index)
	})
}

func daliName(shard *dataset.Shard) string { return strings.TrimSuffix(shard.Name, ".tar") + ".idx" }

var spaces = strings.NewReplacer(" ", "_", "\t", "_", "\n", "_", "\r", "_", "\v", "_", "\f", "_")

// oneWord keeps a name from being split by DALI's parser, which has no quoting.
func oneWord(name string) string {
	if name == "" {
		return "_"
	}
	return spaces.Replace(name)
}
