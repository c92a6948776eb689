//go:build !linux

package bufpool

const populate = 0
