package table

import "testing"

// LimitText makes a small file as one that is past the limit.
func LimitText(t *testing.T, bytes int) {
	before := maxTextBytes
	maxTextBytes = bytes
	t.Cleanup(func() { maxTextBytes = before })
}
