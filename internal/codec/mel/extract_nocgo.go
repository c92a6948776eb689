//go:build !cgo

package mel

// extract is never reached, since no sound can be decoded without cgo.
func (e *Extractor) extract(_, _ []float32) { panic("mel features need cgo") }
