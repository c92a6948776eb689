package main

import (
	"errors"
	"fmt"
	"strings"
)

// otherInterfaces are the methods of bench/jobs/features.py besides shardctl, which is the Loader.
var otherInterfaces = []string{"Dataset", "command"}

const featuresHeader = "| work | `Loader` or `Writer` | `Dataset` | the command, and Go | the fastest peer | ratio |\n|---|---|---|---|---|---|\n"

func init() { measurements["features"] = (*bench).features }

// features makes one table of each kind of field through each interface.
func (b *bench) features() error {
	plain := []string{webdataset.name}
	raw, sound := []string{webdataset.name, "DALI"}, []string{webdataset.name, "torchcodec"}
	for _, j := range []pythonJob{
		{name: "features.Bytes", title: "raw bytes, 1 KB", peers: raw},
		{name: "features.LargeBytes", title: "raw bytes, 2 MB", peers: raw},
		{name: "features.Text", title: "text, 3 KB", peers: plain},
		{name: "features.OneBox", title: "JSON of one box", peers: plain},
		{name: "features.Boxes", title: "JSON of 100 boxes", peers: plain},
		{name: "features.ManyBoxes", title: "JSON of 5,000 boxes", peers: plain},
		{name: "features.Tokens", title: "arrays of 20 to 520 tokens", peers: plain},
		{name: "features.Latents", title: "float16 latents, 128 KB", peers: plain},
		{name: "features.Jpeg", title: "JPEG", peers: plain},
		{name: "features.LargeJpeg", title: "JPEG with sides six times as long", peers: plain},
		{name: "features.RestartMarkers", title: "JPEG with restart markers", peers: plain},
		{name: "features.Progressive", title: "progressive JPEG", peers: plain},
		{name: "features.WebP", title: "WebP", peers: plain},
		{name: "features.Png", title: "PNG", peers: plain},
		{name: "features.Wav", title: "WAV", peers: sound},
		{name: "features.Mp3", title: "MP3", peers: sound},
		{name: "features.Opus", title: "Opus", peers: sound},
		{name: "features.M4a", title: "M4A", peers: sound},
		{name: "writing.SmallSamples", title: "writing samples of 200 bytes", peers: plain},
		{name: "writing.LargeSamples", title: "writing samples of 110 KB", peers: plain},
		{name: "writing.ParquetText", title: "`pack` of Parquet text", peers: plain},
		{name: "writing.JsonLines", title: "`pack` of JSON Lines", peers: plain},
	} {
		if err := errors.Join(b.feature(j), b.clear()); err != nil {
			return fmt.Errorf("%s: %w", j.name, err)
		}
	}
	b.result.Comparisons = nil // the table has their figures
	return nil
}

func (b *bench) feature(j pythonJob) error {
	if _, err := b.runJob(j.name, "prepare"); err != nil {
		return err
	}
	contenders := append(j.rivals(b), j.contender(b, us, ours, nil))
	if strings.HasPrefix(j.name, "features.") {
		for _, name := range otherInterfaces {
			contenders = append(contenders, j.contender(b, name, ours, nil))
		}
	}
	c, err := b.compare(comparison{Title: j.title, Unit: "samples/s"}, contenders...)
	if err != nil {
		return err
	}
	b.hold(j.title, c.of(fromPython), c.bestPeer(), goal{ratio: 2, of: "the fastest peer"})
	b.result.Features = append(b.result.Features, featureRow(c))
	return nil
}

func featureRow(c comparison) string {
	rate := func(name string) string {
		if s := c.of(name); s != nil {
			return number(median(s.Values))
		}
		return ""
	}
	cells := []string{c.Title, rate(fromPython), rate(otherInterfaces[0]), rate(otherInterfaces[1])}
	if strings.HasPrefix(c.Title, "`pack`") {
		cells[1], cells[3] = "", cells[1]
	}
	if peer := c.bestPeer(); peer != nil {
		each := ratios(c.of(fromPython).Values, peer.Values)
		cells = append(cells, rate(peer.Name)+" "+peer.Name, number(median(each))+"x "+span(each))
	}
	return tableRow(cells...)
}
