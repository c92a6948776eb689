//go:build !cgo

package libdeflate

// IsLoaded is false without cgo.
func IsLoaded() bool { return false }

// Zlib needs cgo.
func Zlib(_, _ []byte) bool { return false }

// Blocks needs cgo.
func Blocks(_, _ []byte) bool { return false }
