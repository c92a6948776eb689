//go:build cgo

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

#define DEFINE(result, name, parameters, arguments) result(*shardctl_##name) parameters;
ALL_FUNCTIONS(DEFINE)

#define FIND(result, name, parameters, arguments) *(void **)&shardctl_##name = dlsym(handle, #name);
#define REQUIRE(result, name, parameters, arguments) \
	if (!(*(void **)&shardctl_##name = dlsym(handle, #name))) return "it lacks " #name;

// The system's own text belongs to the thread, which Go may give to other work.
static const char *reason(void) {
	static char text[512];
	snprintf(text, sizeof text, "%s", dlerror());
	return text;
}

const char *shardctl_ffmpeg_load_avformat(const char *file) {
	void *handle = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
	if (!handle) return reason();
	FORMAT_FUNCTIONS(REQUIRE)
	SIDE_DATA_FUNCTIONS(FIND)
	return NULL;
}

const char *shardctl_ffmpeg_load_swscale(const char *file) {
	void *handle = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
	if (!handle) return reason();
	SCALE_FUNCTIONS(REQUIRE)
	return NULL;
}

const char *shardctl_ffmpeg_path(void) {
	Dl_info found;
	return dladdr((void *)shardctl_avformat_version, &found) ? found.dli_fname : "";
}

enum { END_OF_FILE = -0x20464f45, ASKS_FOR_SIZE = 0x10000, FORCES_SEEK = 0x20000, BUFFER_BYTES = 4096 };

static int read_memory(shardctl_ffmpeg_file *file, uint8_t *to, int wanted) {
	if (file->place >= file->size) return END_OF_FILE;
	if (wanted > file->size - file->place) wanted = (int)(file->size - file->place);
	memcpy(to, file->data + file->place, (size_t)wanted);
	file->place += wanted;
	return wanted;
}

static int64_t seek_memory(shardctl_ffmpeg_file *file, int64_t offset, int whence) {
	if (whence & ASKS_FOR_SIZE) return file->size;
	whence &= ~FORCES_SEEK;
	int64_t from = whence == SEEK_CUR ? file->place : whence == SEEK_END ? file->size : 0;
	if (offset < -from || offset > INT64_MAX - from) return -1;
	return file->place = from + offset;
}

// The buffer is small because a read that is larger than it goes straight to its packet.
void *shardctl_ffmpeg_reader(shardctl_ffmpeg_file *file) {
	return ff_avio_alloc_context(ff_av_malloc(BUFFER_BYTES), BUFFER_BYTES, 0, file, read_memory, NULL, seek_memory);
}

void shardctl_ffmpeg_set_colors(void *scaler, int space, int is_full) {
	void *from, *to;
	int format_is_full, to_full, brightness, contrast, saturation;
	if (ff_sws_getColorspaceDetails(scaler, &from, &format_is_full, &to, &to_full, &brightness, &contrast, &saturation) >= 0)
		ff_sws_setColorspaceDetails(scaler, ff_sws_getCoefficients(space), is_full || format_is_full, to, to_full, brightness, contrast, saturation);
}

int shardctl_ffmpeg_convert(void *scaler, void *planes, void *strides, int height, uint8_t *rgb, int stride) {
	return ff_sws_scale(scaler, planes, strides, 0, height, (uint8_t *[4]){rgb}, (int[4]){stride});
}
