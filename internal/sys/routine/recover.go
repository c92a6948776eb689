// Package routine holds what every goroutine here needs: a panic as an error, and a sleep that a context ends.
package routine

import (
	"fmt"
	"runtime/debug"
)

// Recover runs f and returns its panic as an error, so that a fault cannot take down a program that embeds shardctl,
// such as Python.
func Recover(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a fault in shardctl: %v\n%s", cause, debug.Stack())
		}
	}()
	return f()
}
