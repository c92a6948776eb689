package pipeline

import (
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestALastingWaitIsBlamedOnItsStageOnce(t *testing.T) {
	const step = 100 * time.Millisecond
	for _, c := range []struct {
		times    Times
		step     time.Duration
		isRemote bool
		want     string
	}{
		{Times{WaitedForFetch: step}, step, true, "50% of the time, and the slow stage is fetching over the network"},
		{Times{WaitedForFetch: step}, step, false, "reading from the disk"},
		{Times{WaitedForFetch: step, WaitedForDecode: 2 * step}, step, true, "75% of the time, and the slow stage is decoding, on 3 workers"},
		{Times{WaitedForUpload: step}, step, true, "the upload to the GPU"},
		{Times{WaitedForFetch: step / 20}, step, true, ""},
		{Times{WaitedForFetch: step}, 0, true, ""}, // a loop that does nothing always waits
	} {
		var watch WaitWatch
		var all string
		for range 200 {
			all += watch.Observe(&c.times, c.step, 3, c.isRemote)
		}
		check.True(t, strings.Contains(all, c.want) && strings.Count(all, "slow stage") == min(1, len(c.want)), "%+v: %q", c, all)
	}
}
