//go:build libshardctl

// With this tag and -buildmode=c-shared, the command becomes the Python package's library. The package then holds the
// Go code once, and its own command is only python/launcher.c.

package main

import "C"

import (
	"os"

	_ "github.com/shardctl/shardctl/internal/libshardctl" // for the functions that it exports to C
)

//export shardctlMain
func shardctlMain() C.int { return C.int(run(os.Args)) }
