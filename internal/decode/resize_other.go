//go:build !cgo || !amd64

package decode

func (*resizer) runVectorized(pixels, []byte) bool { return false }
