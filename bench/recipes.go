package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
)

const (
	recipeSeconds = 5
	fashionMNIST  = "/usr/share/datasets/fashion-mnist" // of Debian's dataset-fashion-mnist
)

// recipe is a transform of peers/recipes.py.
type recipe struct {
	name, title string
	target      float64 // times webdataset
	inPython    bool    // shardctl has no steps for it, so it need not be ahead of every peer
	suitsDALI   bool    // which runs no Python transform, so peers/with_dali.py has the recipe in its own operations
}

func init() {
	for _, r := range []recipe{
		{name: "open_clip", title: "open_clip's recipe", target: 4, suitsDALI: true},
		{name: "timm", title: "timm's recipe, with RandAugment and erasing", target: 4},
		{name: "dinov2", title: "DINOv2's recipe of ten views", target: 8},
		{name: "lambda", title: "a recipe with a Python function after the crop", target: 1, inPython: true},
		{name: "function", title: "a recipe that is one Python function", target: 1, inPython: true},
	} {
		measurements["recipe-"+r.name] = r.measure
	}
	measurements["accuracy"] = (*bench).accuracy
}

func (r recipe) measure(b *bench) error {
	p, err := b.local(photoSet)
	if err != nil {
		return err
	}
	loop := contender{name: fromPython, role: ours, run: func(int) (figure, error) {
		result, err := measure(*python, "bench/peers/recipe_loop.py", p.local(), r.name, fmt.Sprint(recipeSeconds))
		total := result.total()
		return figure{value: total.rate(), cpu: total.CPU / total.Samples, heldMiB: result.heldMiB}, err
	}}
	t := decodeTask(photoSet)
	t.recipe, t.seconds = r.name, recipeSeconds
	able := slices.DeleteFunc(slices.Clone(allPeers), func(p peer) bool {
		return (r.inPython && p != webdataset) || (p.id == "dali" && !r.suitsDALI)
	})
	c, err := b.compare(comparison{Title: "Photos: " + r.title, Unit: "photos/s", Charted: !r.inPython, IsBrief: true}, append(b.peers(p, t, able...), loop)...)
	if err != nil {
		return err
	}
	b.hold(r.title, c.of(fromPython), c.of(webdataset.name), goal{ratio: r.target, of: webdataset.name})
	if c.bestPeer() != c.of(webdataset.name) {
		b.hold(r.title, c.of(fromPython), c.bestPeer(), goal{ratio: 1, of: "the fastest peer"})
	}
	return nil
}

// accuracy trains one model through us and through the original transform, with three seeds each.
func (b *bench) accuracy() error {
	samples := dataset{samples: 30_000}.size()
	if _, err := measure(*python, "bench/accuracy.py", fashionMNIST, b.dir, fmt.Sprint(samples)); err != nil {
		return err
	}
	var percent struct{ Original, Shardctl []float64 }
	text, err := os.ReadFile(b.path("accuracy.json"))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &percent); err != nil {
		return err
	}
	spread := func(values []float64) float64 { return slices.Max(values) - slices.Min(values) }
	describe := func(values []float64) string {
		return fmt.Sprintf("%.1f%% (%.1f–%.1f)", median(values), slices.Min(values), slices.Max(values))
	}
	isSame := math.Abs(median(percent.Shardctl)-median(percent.Original)) <= max(spread(percent.Shardctl), spread(percent.Original))
	b.report("test accuracy with timm's recipe", "within the spread of three seeds", isSame,
		"%s against the original transform's %s", describe(percent.Shardctl), describe(percent.Original))
	return nil
}
