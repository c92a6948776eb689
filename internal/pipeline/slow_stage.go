package pipeline

import (
	"fmt"
	"time"
)

const (
	// The warning comes when waiting passes tolerableWait in slowSpans spans in a row.
	tolerableWait = 0.1
	slowSpans     = 2
	spanSteps     = 4
	spanLength    = 1500 * time.Millisecond
	// leastStep tells a training loop from one that does nothing with its batches, and so always waits.
	leastStep = 500 * time.Microsecond
)

// WaitWatch looks for lasting waits.
type WaitWatch struct {
	stepping, fetch, decode, upload time.Duration
	steps, slow                     int
	hasWarned                       bool
}

// Observe takes a batch's times and those of the loop's step before it. Once, it returns a warning that names the
// stage which keeps the loop waiting.
func (w *WaitWatch) Observe(t *Times, step time.Duration, workers int, isRemote bool) (warning string) {
	if w.hasWarned {
		return ""
	}
	w.stepping += step
	w.fetch, w.decode, w.upload = w.fetch+t.WaitedForFetch, w.decode+t.WaitedForDecode, w.upload+t.WaitedForUpload
	waited, slow := w.fetch+w.decode+w.upload, 0
	w.steps++
	if waited+w.stepping < spanLength || w.steps < spanSteps {
		return ""
	}
	share := waited.Seconds() / (waited + w.stepping).Seconds()
	if share > tolerableWait && w.stepping > time.Duration(w.steps)*leastStep {
		slow = w.slow + 1
	}
	if slow == slowSpans {
		warning = fmt.Sprintf("the loop waits for data %.0f%% of the time, and the slow stage is %s (shardctl doctor says what to do)", 100*share, w.slowStage(workers, isRemote))
	}
	*w = WaitWatch{slow: slow, hasWarned: slow == slowSpans}
	return warning
}

func (w *WaitWatch) slowStage(workers int, isRemote bool) string {
	switch {
	case w.upload > max(w.fetch, w.decode):
		return "the upload to the GPU"
	case w.decode > w.fetch:
		return fmt.Sprintf("decoding, on %d workers", workers)
	case isRemote:
		return "fetching over the network"
	}
	return "reading from the disk"
}
