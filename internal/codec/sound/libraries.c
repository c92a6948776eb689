//go:build cgo

// The libraries are loaded without their headers, so the little that is needed of those is declared here.
#include "libraries.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define FIND(name) (*(void **)&name = dlsym(library, #name))

static int64_t memory_size(void *file) { return ((sound_file *)file)->size; }
static int64_t memory_tell(void *file) { return ((sound_file *)file)->at; }

static int64_t memory_seek(int64_t offset, int whence, void *file) {
	sound_file *f = file;
	int64_t from = whence == SEEK_CUR ? f->at : whence == SEEK_END ? f->size : 0, to;
	return __builtin_add_overflow(from, offset, &to) || to < 0 ? -1 : (f->at = to);
}

static int64_t memory_read(void *dst, int64_t count, void *file) {
	sound_file *f = file;
	if (count > f->size - f->at) count = f->size - f->at;
	if (count <= 0) return 0;
	memcpy(dst, f->data + f->at, count);
	f->at += count;
	return count;
}

// libsndfile

typedef struct {
	int64_t frames;
	int rate, channels, format, sections, seekable;
} sf_info;

static struct {
	void *size, *seek, *read, *write, *tell;
} sf_memory = {memory_size, memory_seek, memory_read, NULL, memory_tell};

static void *(*sf_open_virtual)(void *io, int mode, sf_info *, void *file);
static void *(*sf_open)(const char *path, int mode, sf_info *);
static int64_t (*sf_writef_int)(void *, const int32_t *, int64_t frames);
static int64_t (*sf_seek)(void *, int64_t frame, int whence);
static int64_t (*sf_readf_float)(void *, float *, int64_t frames);
static int (*sf_error)(void *), (*sf_close)(void *);
static const char *(*sf_error_number)(int);

void *sound_sndfile_library;

bool sound_load_sndfile(const char *file) {
	void *library = sound_sndfile_library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	return library && FIND(sf_open_virtual) && FIND(sf_open) && FIND(sf_writef_int) && FIND(sf_seek) && FIND(sf_readf_float) && FIND(sf_error) && FIND(sf_close) && FIND(sf_error_number);
}

// The error of a file that did not open is a global, which another thread's open may have cleared.
static const char *sndfile_failure(void *handle) {
	int error = sf_error(handle);
	return error ? sf_error_number(error) : "it cannot be read";
}

static const char *open_sndfile(sound_file *f) {
	enum { for_reading = 0x10 };
	sf_info info = {0};
	if (!(f->handle = sf_open_virtual(&sf_memory, for_reading, &info, f))) return sndfile_failure(NULL);
	f->frames = info.frames, f->rate = info.rate, f->channels = info.channels, f->format = info.format, f->can_seek = info.seekable;
	return NULL;
}

static const char *read_sndfile(sound_file *f, int64_t seek_to, float *dst, int64_t *frames) {
	enum { container = 0xfff0000, flac = 0x170000 };
	if ((f->format & container) == flac) return sound_flac_read(f, seek_to, dst, frames);
	if (seek_to >= 0 && sf_seek(f->handle, seek_to, SEEK_SET) != seek_to) return sndfile_failure(f->handle);
	*frames = sf_readf_float(f->handle, dst, *frames);
	return sf_error(f->handle) ? sndfile_failure(f->handle) : NULL;
}

bool sound_write_flac(const char *path, const int32_t *samples, int64_t frames, int channels, int rate, int bits) {
	enum { for_writing = 0x20, flac = 0x170000 };
	sf_info info = {.rate = rate, .channels = channels, .format = flac | bits / 8};
	void *handle = sf_open(path, for_writing, &info);
	bool is_written = handle && sf_writef_int(handle, samples, frames) == frames;
	return handle && sf_close(handle) == 0 && is_written;
}

// mpg123

static int (*mpg123_init)(void), (*mpg123_scan)(void *), (*mpg123_param)(void *, int, long, double);
static void *(*mpg123_new)(const char *decoder, int *error);
static int (*mpg123_replace_reader_handle)(void *, void *read, void *seek, void *cleanup);
static int (*mpg123_open_handle)(void *, void *file);
static int (*mpg123_getformat)(void *, long *rate, int *channels, int *encoding);
static int64_t (*mpg123_length)(void *), (*mpg123_seek)(void *, int64_t frame, int whence);
static int (*mpg123_read)(void *, void *dst, size_t size, size_t *done);
static int (*mpg123_errcode)(void *);
static const char *(*mpg123_plain_strerror)(int);
static void (*mpg123_delete)(void *);

bool sound_load_mpg123(const char *file) {
	void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	return sizeof(long) == 8 && library && FIND(mpg123_init) && FIND(mpg123_scan) && FIND(mpg123_param) && FIND(mpg123_new) &&
	       FIND(mpg123_replace_reader_handle) && FIND(mpg123_open_handle) && FIND(mpg123_getformat) && FIND(mpg123_length) && FIND(mpg123_seek) &&
	       FIND(mpg123_read) && FIND(mpg123_errcode) && FIND(mpg123_plain_strerror) && FIND(mpg123_delete) && mpg123_init() == 0;
}

static int64_t mpg123_memory_read(void *file, void *dst, size_t count) { return memory_read(dst, count, file); }
static int64_t mpg123_memory_seek(void *file, int64_t offset, int whence) { return memory_seek(offset, whence, file); }

static const char *mpg123_failure(void *handle) {
	int error = mpg123_errcode(handle);
	return error ? mpg123_plain_strerror(error) : "it has no whole frame";
}

static const char *open_mp3(sound_file *f) {
	enum { set_flags = 1, quiet = 0x20, gapless = 0x40, force_float = 0x400, float32 = 0x200 };
	enum { set_frames_before_seek = 16, frames_before_seek = 24 }; // at the lowest bit rates a frame draws on so many before it
	long rate;
	void *h = f->handle = mpg123_new(NULL, NULL);
	if (!h) return "out of memory";
	if (mpg123_param(h, set_flags, quiet | gapless | force_float, 0) || mpg123_param(h, set_frames_before_seek, frames_before_seek, 0) ||
	    mpg123_replace_reader_handle(h, mpg123_memory_read, mpg123_memory_seek, NULL) || mpg123_open_handle(h, f) ||
	    mpg123_getformat(h, &rate, &f->channels, &f->format))
		return mpg123_failure(h);
	if (f->format != float32) return "this build of mpg123 does not give float32";
	f->can_seek = true;
	f->rate = rate, f->stated_frames = mpg123_length(h);
	return mpg123_scan(h) || (f->frames = mpg123_length(h)) < 0 ? mpg123_failure(h) : NULL;
}

static const char *read_mp3(sound_file *f, int64_t seek_to, float *dst, int64_t *frames) {
	enum { new_format = -11, ended = -12 };
	size_t frame_bytes = f->channels * sizeof *dst, done = 0;
	if (seek_to >= 0 && mpg123_seek(f->handle, seek_to, SEEK_SET) != seek_to) return mpg123_failure(f->handle);
	int status = mpg123_read(f->handle, dst, *frames * frame_bytes, &done);
	*frames = done / frame_bytes;
	return status == new_format ? "its rate or channels change on the way" : status && status != ended ? mpg123_failure(f->handle) : NULL;
}

// Either of the two

const char *sound_open(sound_file *f) { return f->is_mp3 ? open_mp3(f) : open_sndfile(f); }

const char *sound_read(sound_file *f, int64_t seek_to, float *dst, int64_t *frames) {
	return f->is_mp3 ? read_mp3(f, seek_to, dst, frames) : read_sndfile(f, seek_to, dst, frames);
}

void sound_close(sound_file *f) {
	sound_flac_close(f);
	if (!f->handle) return;
	if (f->is_mp3) mpg123_delete(f->handle);
	else sf_close(f->handle);
}

// soxr

static void *(*soxr_create)(double from, double to, unsigned channels, const char **error, void *io, void *quality, void *runtime);
static const char *(*soxr_process)(void *, const void *src, size_t src_frames, size_t *used, void *dst, size_t dst_frames, size_t *made);
static void (*soxr_delete)(void *);

bool sound_load_soxr(const char *file) {
	void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	if (!(library && FIND(soxr_create) && FIND(soxr_process) && FIND(soxr_delete))) return false;
	soxr_delete(soxr_create(3, 2, 1, NULL, NULL, NULL, NULL)); // its first use sets up globals, without a lock
	return true;
}

// The defaults are interleaved float32, the quality HQ and one thread.
const char *sound_resample(double from, double to, int channels, const float *src, size_t src_frames, float *dst, size_t *dst_frames) {
	const size_t step = 8192; // soxr queues all that it is given, and short queues stay in the processor's cache
	const char *error = NULL;
	void *resampler = soxr_create(from, to, channels, &error, NULL, NULL, NULL);
	size_t filled = 0, made = 1;
	while (!error && filled < *dst_frames && (src_frames > 0 || made > 0)) {
		size_t count = src_frames < step ? src_frames : step;
		error = soxr_process(resampler, count ? src : NULL, count, NULL, dst + filled * channels, *dst_frames - filled, &made);
		src += count * channels, src_frames -= count, filled += made, made += count;
	}
	soxr_delete(resampler);
	*dst_frames = filled;
	return error;
}
