//go:build cuda

package cudamodel

/*
#include <dlfcn.h>

static long count(int which) {
	long *counts = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "shardctl_double_counts");
	return counts ? counts[which] : 0;
}
*/
import "C"

// Counts is what the doubles have been asked to do.
type Counts struct {
	// Launches are of the kernel for the steps.
	Launches int
	// Batches were given to nvJPEG, which decoded so many Files.
	Batches, Files int
	// Preallocations are of its buffers. Unsupported counts the batches that a file of another kind has failed.
	Preallocations, Unsupported int
}

// CountsDuring runs work, which must have ended when it returns.
func CountsDuring(work func()) Counts {
	read := func() Counts {
		return Counts{int(C.count(0)), int(C.count(1)), int(C.count(2)), int(C.count(3)), int(C.count(4))}
	}
	before := read()
	work()
	after := read()
	return Counts{
		after.Launches - before.Launches, after.Batches - before.Batches, after.Files - before.Files,
		after.Preallocations - before.Preallocations, after.Unsupported - before.Unsupported,
	}
}
