// Package guard keeps a panic from taking down a program that embeds shardctl, such as Python.
package guard

import (
	"fmt"
	"runtime/debug"
)

// Do returns a panic in f as an error.
func Do(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in shardctl: %v\n%s", cause, debug.Stack())
		}
	}()
	return f()
}
