#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// sound_file is an open file. The libraries keep pointers to it, and it points to bytes that Go has pinned.
typedef struct {
	const char *data;
	int64_t size, at;
	void *handle, *flac;
	int64_t frames, stated_frames; // the latter is an MP3 file's, before its frames were counted
	int rate, channels, format;
	bool is_mp3, can_seek;
} sound_file;

bool sound_load_sndfile(const char *file);
bool sound_load_mpg123(const char *file);
bool sound_load_soxr(const char *file);
// Without a file, it takes the libFLAC that sound_sndfile_library is linked to.
bool sound_load_flac(const char *file);
extern void *sound_sndfile_library;

// These return NULL, or the library's message. A read seeks first, unless seek_to is negative.
const char *sound_open(sound_file *f);
const char *sound_read(sound_file *f, int64_t seek_to, float *dst, int64_t *frames);
void sound_close(sound_file *f);
const char *sound_flac_read(sound_file *f, int64_t seek_to, float *dst, int64_t *frames);
void sound_flac_close(sound_file *f);
bool sound_write_flac(const char *path, const int32_t *samples, int64_t frames, int channels, int rate, int bits);
const char *sound_resample(double from, double to, int channels, const float *src, size_t src_frames, float *dst, size_t *dst_frames);
