//go:build cuda

#include "nvjpeg_library.h"

#include <dlfcn.h>

static struct {
	int (*CreateEx)(int backend, void *device_allocator, void *pinned_allocator, unsigned flags, uintptr_t *handle);
	int (*Destroy)(uintptr_t handle);
	int (*JpegStateCreate)(uintptr_t handle, uintptr_t *state);
	int (*JpegStateDestroy)(uintptr_t state);
	int (*JpegStreamCreate)(uintptr_t handle, uintptr_t *header);
	int (*JpegStreamDestroy)(uintptr_t header);
	int (*JpegStreamParseHeader)(uintptr_t handle, const uint8_t *file, size_t size, uintptr_t header);
	int (*DecodeBatchedSupported)(uintptr_t handle, uintptr_t header, int *is_unsupported);
	int (*DecodeBatchedPreAllocate)(uintptr_t handle, uintptr_t state, int count, int width, int height, int subsampling, int format);
	int (*DecodeBatchedInitialize)(uintptr_t handle, uintptr_t state, int count, int threads, int format);
	int (*DecodeBatched)(uintptr_t handle, uintptr_t state, const uint8_t *const *files, const size_t *sizes, jpeg_destination *, void *stream);
} nvjpeg;

#define FIND(name) (*(void **)&nvjpeg.name = dlsym(library, "nvjpeg" #name))

int shardctl_nvjpeg_load(const char *file) {
	void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	return library && FIND(CreateEx) && FIND(Destroy) && FIND(JpegStateCreate) && FIND(JpegStateDestroy) && FIND(DecodeBatchedInitialize) && FIND(DecodeBatched) &&
	       FIND(JpegStreamCreate) && FIND(JpegStreamDestroy) && FIND(JpegStreamParseHeader) && FIND(DecodeBatchedSupported) && FIND(DecodeBatchedPreAllocate);
}

int shardctl_nvjpeg_has_video_library(void) { return dlopen("libnvcuvid.so.1", RTLD_LAZY | RTLD_LOCAL) != NULL; }

int shardctl_nvjpeg_create(int backend, unsigned flags, uintptr_t *handle) { return nvjpeg.CreateEx(backend, NULL, NULL, flags, handle); }
int shardctl_nvjpeg_destroy(uintptr_t handle) { return nvjpeg.Destroy(handle); }
int shardctl_nvjpeg_create_state(uintptr_t handle, uintptr_t *state) { return nvjpeg.JpegStateCreate(handle, state); }
int shardctl_nvjpeg_destroy_state(uintptr_t state) { return nvjpeg.JpegStateDestroy(state); }
int shardctl_nvjpeg_create_header(uintptr_t handle, uintptr_t *header) { return nvjpeg.JpegStreamCreate(handle, header); }
int shardctl_nvjpeg_destroy_header(uintptr_t header) { return nvjpeg.JpegStreamDestroy(header); }

int shardctl_nvjpeg_check(uintptr_t handle, uintptr_t header, const uint8_t *file, size_t size) {
	int is_unsupported = 1, status = nvjpeg.JpegStreamParseHeader(handle, file, size, header);
	if (!status) status = nvjpeg.DecodeBatchedSupported(handle, header, &is_unsupported);
	return status ? status : is_unsupported ? JPEG_NOT_SUPPORTED : 0;
}

// Initializing declares the batch's size, and also clears a failure of the batch before.
int shardctl_nvjpeg_decode(uintptr_t handle, uintptr_t state, int count, int width, int height, int format, const uint8_t *const *files, const size_t *sizes, jpeg_destination *destinations, void *stream) {
	int status = nvjpeg.DecodeBatchedInitialize(handle, state, count, 1, format);
	if (!status && width) status = nvjpeg.DecodeBatchedPreAllocate(handle, state, count, width, height, JPEG_FULL_COLOR, format);
	return status ? status : nvjpeg.DecodeBatched(handle, state, files, sizes, destinations, stream);
}
