//go:build cgo

// Package libdeflate inflates with that library, where it is installed: it is twice as fast as Go's decoders.
package libdeflate

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef int decompress(void *state, const void *in, size_t in_size, void *out, size_t out_size, size_t *written);

static void *(*alloc_decompressor)(void);
static void (*free_decompressor)(void *);
static decompress *zlib_decompress, *deflate_decompress;

#define FIND(name) (*(void **)&name = dlsym(handle, "libdeflate_" #name))

static bool load(const char *file) {
	void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	return handle && FIND(alloc_decompressor) && FIND(free_decompressor) && FIND(zlib_decompress) && FIND(deflate_decompress);
}

static bool run(decompress *format, void *out, size_t out_size, const void *in, size_t in_size) {
	void *state = alloc_decompressor();
	bool filled = state && format(state, in, in_size, out, out_size, NULL) == 0;
	free_decompressor(state);
	return filled;
}

static bool inflate_zlib(void *out, size_t out_size, const void *in, size_t in_size) {
	return run(zlib_decompress, out, out_size, in, in_size);
}

// The library takes only whole streams, so an empty last block is added.
static bool inflate_blocks(void *out, size_t out_size, const void *in, size_t in_size) {
	static const unsigned char last[] = {1, 0, 0, 0xff, 0xff};
	char *whole = malloc(in_size + sizeof last);
	if (!whole) return false;
	memcpy(whole, in, in_size);
	memcpy(whole + in_size, last, sizeof last);
	bool filled = run(deflate_decompress, out, out_size, whole, in_size + sizeof last);
	free(whole);
	return filled;
}
*/
import "C"

import (
	"sync"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

// IsLoaded reports whether the library is there. Without it, the other functions report false.
var IsLoaded = sync.OnceValue(func() bool {
	return bool(libfiles.Load("libdeflate", []string{"0"}, func(file *C.char) C.bool { return C.load(file) }))
})

func pointer(data []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(data)) }

// Zlib reports whether a zlib stream is sound and fills dst exactly.
func Zlib(dst, stream []byte) bool {
	return IsLoaded() && bool(C.inflate_zlib(pointer(dst), C.size_t(len(dst)), pointer(stream), C.size_t(len(stream))))
}

// Blocks is Zlib for bare deflate blocks, which end with a flush or with the stream.
func Blocks(dst, blocks []byte) bool {
	return IsLoaded() && bool(C.inflate_blocks(pointer(dst), C.size_t(len(dst)), pointer(blocks), C.size_t(len(blocks))))
}
