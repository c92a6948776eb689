//go:build !purego

package text

// copyPlain is that of plain_other.go, with 32 bytes at a time.
//
//go:noescape
func copyPlain(room []byte, text string) int
