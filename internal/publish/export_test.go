package publish

import (
	"context"
	"testing"
	"time"
)

// PretendOtherMachine makes this process's locks look like those of another machine, and shortens the waits for them.
func PretendOtherMachine(t *testing.T, timeout time.Duration) {
	identify, interval, limit := thisProcess, heartbeatInterval, lockTimeout
	thisProcess = func() process { return process{Format: lockFormat, Host: "other", PID: 7} }
	heartbeatInterval, lockTimeout = 50*time.Millisecond, timeout
	t.Cleanup(func() { thisProcess, heartbeatInterval, lockTimeout = identify, interval, limit })
}

// Copy is the copy that an overwrite makes.
func (l *Lock) Copy(ctx context.Context, from, to string) error {
	return l.guarded.Copy(ctx, l.Path(from), l.Path(to))
}

// StopHeartbeat does to the lock what suspending its process does.
func (l *Lock) StopHeartbeat() { l.stopHeartbeat() }
