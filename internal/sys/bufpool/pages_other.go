//go:build !linux

package bufpool

func preferHugePages([]byte) {}
func populate([]byte)        {}
