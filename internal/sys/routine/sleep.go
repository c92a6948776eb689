package routine

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

// Sleep waits so long, or up to a millisecond more.
func Sleep(ctx context.Context, length time.Duration) {
	if length > 0 {
		select {
		case <-time.After(length):
		case <-ctx.Done():
		}
	}
}

// SleepExactly stands for a model's step. It leaves the end to the kernel, since Go's timers run late.
func SleepExactly(ctx context.Context, length time.Duration) {
	end := time.Now().Add(length)
	Sleep(ctx, length-2*time.Millisecond)
	for left := time.Until(end); left > 0 && ctx.Err() == nil; left = time.Until(end) {
		_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(left)))) // a signal only cuts it short
	}
}
