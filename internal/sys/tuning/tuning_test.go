package tuning

import (
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// link is a store that gives each request so much a second, up to a total, to a consumer that wants so much.
type link struct{ perConnection, total, wanted float64 }

// run returns the share of the windows that the tuner spent at each number of connections.
func (l link) run(t *Tuner, length time.Duration) map[int]float64 {
	shares, windows := map[int]float64{}, int(length/Period)
	for range windows {
		inFlight := min(float64(t.Connections), float64(t.ReadAhead)/aheadPerConnection)
		rate := min(inFlight*l.perConnection, l.total, l.wanted)
		shares[t.Connections] += 1 / float64(windows)
		t.Observe(Window{Elapsed: Period, IsRemote: true, NetworkBytes: int64(rate * Period.Seconds()), Starved: time.Duration((1 - rate/l.wanted) * float64(Period))})
	}
	return shares
}

func TestConnectionsGrowOnlyWhileTheyHelp(t *testing.T) {
	for name, c := range map[string]struct {
		link
		byHand      Settings
		ranks, want int
	}{
		"slow connections":     {link: link{2e6, 1e10, 400e6}, ranks: 1, want: 256},
		"a full link":          {link: link{40e6, 400e6, 1e10}, ranks: 1, want: 64},
		"a slow consumer":      {link: link{40e6, 400e6, 100e6}, ranks: 1, want: 64},
		"a share of the node":  {link: link{2e6, 1e10, 1e10}, ranks: 4, want: 128},
		"a number set by hand": {link: link{2e6, 1e10, 1e10}, byHand: Settings{Connections: 7}, ranks: 1, want: 7},
	} {
		shares := c.run(New(c.byHand, 4, c.ranks), 5*time.Minute)
		check.True(t, shares[c.want] > 0.95, "%s: %v", name, shares)
	}
}

func TestARefusingStoreGetsFewerConnectionsUntilItRecovers(t *testing.T) {
	tuner := New(Settings{}, 4, 1)
	for range 20 {
		tuner.Observe(Window{Elapsed: Period, IsRemote: true, Requests: 20, Retries: 10})
	}
	check.Equal(t, tuner.Connections, leastConnections)
	link{10e6, 1e10, 300e6}.run(tuner, 10*time.Second)
	check.Equal(t, tuner.Connections, 32)
}

func TestReadAheadFollowsTheSource(t *testing.T) {
	tuner := New(Settings{}, 4, 1)
	link{40e6, 400e6, 1e10}.run(tuner, Period*3)
	check.Equal(t, tuner.ReadAhead, 128<<20)
	for range time.Minute / Period {
		tuner.Observe(Window{Elapsed: Period})
	}
	check.Equal(t, tuner.ReadAhead, LeastAhead)

	tuner = New(Settings{ReadAhead: 5}, 4, 1)
	link{40e6, 400e6, 1e10}.run(tuner, time.Minute)
	check.Equal(t, tuner.ReadAhead, 5)
}

func TestWorkersFollowTheNeed(t *testing.T) {
	tuner := New(Settings{}, 16, 1)
	for _, c := range []struct {
		Window
		want int
	}{
		{Window{Busy: 2 * time.Second}, 4},
		{Window{}, 1},
		{Window{Busy: time.Second, FellBehind: true}, 16},
		{Window{Busy: 16 * time.Second, Reading: 9 * time.Second, FellBehind: true}, 36},
		{Window{Busy: 16 * time.Second, Reading: 16 * time.Second, FellBehind: true}, 64},
	} {
		c.Elapsed = time.Second
		tuner.Observe(c.Window)
		check.Equal(t, tuner.Workers, c.want)
	}
	tuner = New(Settings{Workers: 3}, 16, 1)
	tuner.Observe(Window{Elapsed: time.Second})
	tuner.Hurry()
	check.Equal(t, tuner.Workers, 3)
}
