package routine

import (
	"context"
	"sync"
)

// Watched is a mutex whose holder can wait for a change of what it guards. Unlike with a sync.Cond, a context ends the wait.
type Watched struct {
	sync.Mutex
	changed chan struct{} // nil while nobody waits
}

// Changed wakes those who wait. The caller holds the lock.
func (w *Watched) Changed() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

// Change makes a change under the lock, and wakes those who wait.
func (w *Watched) Change(change func()) {
	w.Lock()
	defer w.Unlock()
	change()
	w.Changed()
}

// Await returns once a condition holds. The caller holds the lock, which is given up meanwhile.
func (w *Watched) Await(ctx context.Context, condition func() bool) error {
	for !condition() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if w.changed == nil {
			w.changed = make(chan struct{})
		}
		changed := w.changed
		w.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		w.Lock()
	}
	return nil
}
