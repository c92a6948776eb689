package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/sys/machine"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// The command's tests plant real bottlenecks. These are the cases that would take a node with more data than RAM, or
// several ranks.
func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		store, cache, cores float64
		inRAM               bool
		ranks               int
		waitShare           float64
		waitedToFetch       bool
		want                Bottleneck
		limit               string
	}{
		"slow cache disk":                {store: 5000, cache: 300, cores: 5000, ranks: 1, want: Disk, limit: cacheStage},
		"hidden by the page cache":       {store: 5000, cache: 300, cores: 5000, inRAM: true, ranks: 1, want: None},
		"slow store, hidden for a while": {store: 500, cache: 5000, cores: 5000, ranks: 1, want: Network, limit: storeStage},
		"cores measured too low":         {store: 5000, cache: 5000, cores: 500, ranks: 1, want: None},
		"cores for one rank of eight":    {store: 5000, cache: 5000, cores: 500, ranks: 8, want: CPU, limit: coresStage},
		"nearly enough":                  {store: 950, cache: 5000, cores: 5000, ranks: 1, want: None},
		"waits for replies":              {store: 5000, cache: 5000, cores: 2000, ranks: 1, waitShare: 0.5, waitedToFetch: true, want: Network, limit: storeStage},
		"waits for decoders":             {store: 2000, cache: 5000, cores: 5000, ranks: 1, waitShare: 0.5, want: CPU, limit: coresStage},
	} {
		t.Run(name, func(t *testing.T) {
			run := &Run{Rate: 1000 / float64(c.ranks) * (1 - c.waitShare), WaitShare: c.waitShare, Batches: 10, Timeline: timeline([]reading{{}, {at: 1}})}
			run.waitedFor.decode = time.Second
			if c.waitedToFetch {
				run.waitedFor.fetch = time.Minute
			}
			e := &exam{Options: Options{Ranks: c.ranks}, machine: machine.Limits{Cores: 8}, Report: Report{Needed: 1000, Run: run, Store: Store{Remote: true}, Stages: []Stage{
				{Name: storeStage, Kind: Network, Ceiling: c.store, Counts: true},
				{Name: cacheStage, Kind: Disk, Ceiling: c.cache, Counts: !c.inRAM},
				{Name: coresStage, Kind: CPU, Ceiling: c.cores, Counts: true},
			}}}
			e.decide()
			var limits []string
			for _, stage := range e.Stages {
				if stage.Limits {
					limits = append(limits, stage.Name)
				}
			}
			check.Equal(t, e.Bottleneck, c.want)
			check.Equal(t, strings.Join(limits, ", "), c.limit)
		})
	}
}

func TestNumbersKeepThreeDigits(t *testing.T) {
	for n, want := range map[float64]string{0.5: "0.5", 8.646: "8.65", 36.58: "36.6", 99.97: "100", 640: "640", 1294: "1,290", 10_349_999: "10,300,000"} {
		check.Equal(t, number(n), want)
	}
}
