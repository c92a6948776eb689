//go:build cgo

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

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

// Everything runs on the caller's thread, so this is whose call a line of the log belongs to.
static _Thread_local shardctl_ffmpeg_file *listener;
static _Thread_local void *callee; // the demuxer or the decoder, and not a parser that it calls

static void on_log(void *source, int level, const char *format, va_list arguments) {
	enum { ERROR = 16 };
	shardctl_ffmpeg_file *file = listener;
	if (!file || level > ERROR) return;
	char line[sizeof file->complaint];
	vsnprintf(line, sizeof line, format, arguments);
	if (source == callee && !file->complaint[0]) strcpy(file->complaint, line);
	if (strstr(line, "exceeds")) sscanf(line, "%*s size %dx%d", &file->refused_width, &file->refused_height);
}

#define LISTENING(object, call) \
	listener = file, callee = object; \
	int code = call; \
	listener = NULL; \
	return code

int shardctl_ffmpeg_open(shardctl_ffmpeg_file *file, void *demuxer) {
	ff_av_log_set_callback(on_log); // anew each time, since another library in the process may have set its own
	LISTENING(file->format, ff_avformat_open_input(&file->format, "", demuxer, NULL));
}

int shardctl_ffmpeg_read(shardctl_ffmpeg_file *file, void *packet) {
	ff_av_packet_unref(packet);
	LISTENING(file->format, ff_av_read_frame(file->format, packet));
}

int shardctl_ffmpeg_send(shardctl_ffmpeg_file *file, void *decoder, void *packet) { LISTENING(decoder, ff_avcodec_send_packet(decoder, packet)); }
int shardctl_ffmpeg_receive(shardctl_ffmpeg_file *file, void *decoder, void *frame) { LISTENING(decoder, ff_avcodec_receive_frame(decoder, frame)); }

void shardctl_ffmpeg_trim(void) {
#ifdef __GLIBC__
	malloc_trim(0);
#endif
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
