// Package fsync tells a local folder's store, through the layers above it, not to wait for the disk.
package fsync

import "context"

type offKey struct{}

// OffIf returns a context under which files are left to the page cache, if the condition holds.
func OffIf(ctx context.Context, condition bool) context.Context {
	return context.WithValue(ctx, offKey{}, condition)
}

// IsOff reports what OffIf was last told.
func IsOff(ctx context.Context) bool { return ctx.Value(offKey{}) == true }
