package fetch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestWritesAreDroppedOnlyWhileTheDiskIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &writeBehind{limit: 2}
		expect := func(bytes int64, wantOK, wantSlow bool) {
			t.Helper()
			ok, isSlow := w.admit(bytes)
			check.Equal(t, [2]bool{ok, isSlow}, [2]bool{wantOK, wantSlow})
		}
		expect(3, false, false) // larger than the limit, with an idle disk
		expect(2, true, false)
		w.start(2, func() { time.Sleep(time.Second) })
		expect(1, false, false) // a burst
		time.Sleep(time.Second / 2)
		expect(1, false, true)
		w.writers.Wait()
		expect(2, true, false)
		expect(1, false, true) // the last write was slow
		w.start(2, func() {})
		w.writers.Wait()
		expect(2, true, false)
		expect(1, false, false)
	})
}
