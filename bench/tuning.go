package main

import (
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

func init() {
	measurements["tuning"] = func(b *bench) error { return b.onBothLinks(fewPhotos, b.sweeps) }
	measurements["steps"] = func(b *bench) error { return b.onBothLinks(fewPhotos, b.pacedRun) }
}

// onBothLinks gives do the flags that read from MinIO with no cache, so that every epoch crosses the link.
func (b *bench) onBothLinks(d dataset, do func(link string, p prepared, flags []string) error) error {
	p, err := b.remote(d)
	if err != nil {
		return err
	}
	if err := do("near", p, []string{"--cache", "off"}); err != nil {
		return err
	}
	link := faultproxy.Start(b.minio.URL, distantLink)
	defer link.Close()
	return do("far", p, []string{"--cache", "off", "--endpoint", link.URL})
}

func (b *bench) sweeps(link string, p prepared, flags []string) error {
	epochs := map[string]string{"near": "3", "far": "1"}[link]
	if err := b.sweep("raw photos, "+link+" link", append([]string{p.remote(), "--epochs", epochs}, flags...), [][]string{
		{"--connections 8", "--connections 32", "--connections 128"},
		{"--read-ahead 32MiB", "--read-ahead 128MiB", "--read-ahead 512MiB"},
	}); err != nil {
		return err
	}
	return b.sweep("decoded photos, "+link+" link", append([]string{p.remote(), "--image", augment}, flags...), [][]string{
		{fmt.Sprint("--workers ", max(1, cores/2)), fmt.Sprint("--workers ", 2*cores)},
		{"--connections 16", "--connections 128"},
		{"--read-ahead 32MiB", "--read-ahead 512MiB"},
	})
}

// sweep goes through the flags in turn, each with the best that was found of those before. The best of many tries is
// partly luck, so it is then measured afresh beside the defaults.
func (b *bench) sweep(what string, args []string, choices [][]string) error {
	var best string
	var bestRate float64
	for _, values := range choices {
		before := best
		for _, value := range values {
			setting := strings.TrimSpace(before + " " + value)
			got, err := readRate(slices.Concat(args, strings.Fields(setting))...)
			if err != nil {
				return err
			}
			log.Printf("  (%s, %s: %s/s)", what, setting, number(got.value))
			if got.value > bestRate {
				best, bestRate = setting, got.value
			}
		}
	}
	c, err := b.compare(comparison{Title: what, Unit: "images/s"}, reading("the defaults", args...), reading("`"+best+"`", slices.Concat(args, strings.Fields(best))...))
	if err == nil {
		b.hold("the defaults: "+what, c.Standings[0], c.Standings[1], goal{ratio: 0.95, of: "the best of a sweep"})
	}
	return err
}

// pacedRun times the steps from outside, by the line that each batch prints.
func (b *bench) pacedRun(link string, p prepared, flags []string) error {
	const epochs, headroom, most = 3, 1.5, 1.03
	args := append([]string{"read", p.remote(), "--image", augment, "--epochs", fmt.Sprint(epochs), "--keys"}, flags...)
	perStep := func(extra ...string) (float64, error) {
		result, err := shardctl(slices.Concat(args, extra)...)
		if err != nil {
			return 0, err
		}
		last := len(result.lines) - 1
		return (result.lines[last] - result.lines[0]) / float64(last), nil
	}
	unpaced, err := perStep()
	if err != nil {
		return err
	}
	step := max(50*time.Millisecond, time.Duration(headroom*unpaced*float64(time.Second)).Round(time.Millisecond))
	var each []float64
	for range *runs {
		paced, err := perStep("--step-time", step.String())
		if err != nil {
			return err
		}
		each = append(each, paced/step.Seconds())
	}
	b.report(fmt.Sprintf("%d epochs of decoded photos with a step of %v, %s link", epochs, step, link), fmt.Sprintf("at most %gx", most), median(each) <= most,
		"%.3fx the sum of the steps (%.3f–%.3f)", median(each), slices.Min(each), slices.Max(each))
	return nil
}
