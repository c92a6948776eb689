//go:build cgo

// libwebp and libtiff, each loaded at run time so that a build needs neither it nor its header.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "libraries.h"

#define FIND(lib, prefix, name) (*(void **)&lib.name = dlsym(handle, prefix #name))

static struct {
	int (*GetDecoderVersion)(void);
	int (*GetInfo)(const uint8_t *, size_t, int *width, int *height);
	uint8_t *(*DecodeRGBInto)(const uint8_t *, size_t, uint8_t *, size_t, int stride);
	uint8_t *(*DecodeRGBAInto)(const uint8_t *, size_t, uint8_t *, size_t, int stride);
} webp;

const char *shardctl_webp_load(const char *library) {
	static char text[32];
	void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	if (!handle || !FIND(webp, "WebP", GetDecoderVersion) || !FIND(webp, "WebP", GetInfo) || !FIND(webp, "WebP", DecodeRGBInto) || !FIND(webp, "WebP", DecodeRGBAInto))
		return NULL;
	int version = webp.GetDecoderVersion();
	snprintf(text, sizeof text, "libwebp %d.%d.%d", version >> 16 & 0xff, version >> 8 & 0xff, version & 0xff);
	return text;
}

int shardctl_webp_decode(const uint8_t *data, size_t size, int width, int height, uint8_t *dst, size_t capacity, int stride, int samples) {
	int coded_width, coded_height;
	return webp.GetInfo(data, size, &coded_width, &coded_height) && coded_width == width && coded_height == height &&
	       (samples == 4 ? webp.DecodeRGBAInto : webp.DecodeRGBInto)(data, size, dst, capacity, stride);
}

static struct {
	const char *(*GetVersion)(void);
	void *(*SetErrorHandler)(void *), *(*SetWarningHandler)(void *);
	void *(*ClientOpen)(const char *name, const char *mode, void *file, void *read, void *write, void *seek, void *close, void *size, void *map, void *unmap);
	int (*GetField)(void *, uint32_t tag, ...);
	int (*RGBAImageOK)(void *, char *message);
	int (*ReadRGBAImageOriented)(void *, uint32_t width, uint32_t height, uint8_t *, int orientation, int stop_at_error);
	void (*Close)(void *);
} tiff;

const char *shardctl_tiff_load(const char *library) {
	void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	if (!handle || !FIND(tiff, "TIFF", GetVersion) || !FIND(tiff, "TIFF", SetErrorHandler) || !FIND(tiff, "TIFF", SetWarningHandler) || !FIND(tiff, "TIFF", ClientOpen) ||
	    !FIND(tiff, "TIFF", GetField) || !FIND(tiff, "TIFF", RGBAImageOK) || !FIND(tiff, "TIFF", ReadRGBAImageOriented) || !FIND(tiff, "TIFF", Close))
		return NULL;
	tiff.SetErrorHandler(NULL), tiff.SetWarningHandler(NULL); // or it prints them
	return tiff.GetVersion();
}

typedef struct {
	const uint8_t *data;
	uint64_t size, place;
} memory_file;

static ptrdiff_t read_memory(memory_file *file, void *to, ptrdiff_t wanted) {
	if (wanted < 0 || file->place >= file->size) return 0;
	if ((uint64_t)wanted > file->size - file->place) wanted = (ptrdiff_t)(file->size - file->place);
	memcpy(to, file->data + file->place, (size_t)wanted);
	file->place += (uint64_t)wanted;
	return wanted;
}

static ptrdiff_t refuse_write(memory_file *file, void *from, ptrdiff_t size) { return -1; }

static uint64_t seek_memory(memory_file *file, uint64_t offset, int whence) {
	return file->place = offset + (whence == SEEK_CUR ? file->place : whence == SEEK_END ? file->size : 0);
}

static int close_memory(memory_file *file) { return 0; }

static uint64_t size_of_memory(memory_file *file) { return file->size; }

// Asking for the file's own orientation leaves the pixels as they are stored.
int shardctl_tiff_decode(const uint8_t *data, size_t size, uint32_t width, uint32_t height, int orientation, uint8_t *rgba, char *message) {
	enum { TAG_WIDTH = 256, TAG_HEIGHT = 257 };
	memory_file file = {data, size, 0};
	void *opened = tiff.ClientOpen("", "rm", &file, read_memory, refuse_write, seek_memory, close_memory, size_of_memory, NULL, NULL);
	if (!opened) return 0;
	uint32_t coded_width = 0, coded_height = 0;
	tiff.GetField(opened, TAG_WIDTH, &coded_width), tiff.GetField(opened, TAG_HEIGHT, &coded_height);
	int ok = coded_width == width && coded_height == height && tiff.RGBAImageOK(opened, message) && tiff.ReadRGBAImageOriented(opened, width, height, rgba, orientation, 1);
	tiff.Close(opened);
	return ok;
}
