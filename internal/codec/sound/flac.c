//go:build cgo

// libsndfile turns libFLAC's samples into floats one by one, which takes a fifth of its time, and it passes on the
// silence that libFLAC puts in the place of a lost block. So it only opens a FLAC file, and libFLAC is read directly.
#include "libraries.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define FIND(name) (*(void **)&name = dlsym(library, "FLAC__stream_decoder_" #name))

static void *(*new)(void), (*delete)(void *);
static int (*init_stream)(void *, void *read, void *seek, void *tell, void *length, void *eof, void *write, void *metadata, void *error, void *reader);
static int (*process_single)(void *), (*seek_absolute)(void *, uint64_t frame), (*get_state)(void *);
static int (*get_decode_position)(void *, uint64_t *at);

bool sound_load_flac(const char *file) {
	void *library = file ? dlopen(file, RTLD_NOW | RTLD_LOCAL) : sound_sndfile_library;
	return library && FIND(new) && FIND(delete) && FIND(init_stream) && FIND(process_single) && FIND(seek_absolute) && FIND(get_state) &&
	       FIND(get_decode_position);
}

enum { most_channels = 8 };

// block_header is the start of FLAC__Frame.
typedef struct {
	uint32_t frames, rate, channels, channel_assignment, bits, number_type;
	uint64_t first_frame;
} block_header;

typedef struct {
	void *decoder;
	const sound_file *file;
	uint64_t at, next_frame;
	const char *error;
	// The latest block stays in the decoder's memory until it decodes another.
	const int32_t *planes[most_channels];
	uint32_t frames, used;
	float scale;
} reader;

static int on_read(void *decoder, char *dst, size_t *count, reader *r) {
	uint64_t size = r->file->size, left = r->at < size ? size - r->at : 0;
	if (*count > left) *count = left;
	if (*count > 0) memcpy(dst, r->file->data + r->at, *count);
	// libFLAC goes by the length in the header, which ends at this byte, so that is made the true one.
	enum { length_ends = 25 };
	for (uint64_t at = length_ends - 4; at <= length_ends; at++) {
		if (at < r->at || at >= r->at + *count) continue;
		char *byte = dst + (at - r->at), kept = at == length_ends - 4 ? *byte & 0xf0 : 0;
		*byte = kept | r->file->frames >> 8 * (length_ends - at);
	}
	r->at += *count;
	return *count == 0; // the end of the stream
}

static int on_seek(void *decoder, uint64_t to, reader *r) { return r->at = to, 0; }
static int on_tell(void *decoder, uint64_t *at, reader *r) { return *at = r->at, 0; }
static int on_length(void *decoder, uint64_t *size, reader *r) { return *size = r->file->size, 0; }
static int on_eof(void *decoder, reader *r) { return r->at >= (uint64_t)r->file->size; }
static void on_error(void *decoder, int status, reader *r) { r->error = "a block of it is broken, or fails its checksum"; }

static int on_block(void *decoder, const block_header *block, const int32_t *const *planes, reader *r) {
	if (block->channels != (uint32_t)r->file->channels || block->rate != (uint32_t)r->file->rate) r->error = "its rate or channels change on the way";
	// libFLAC 1.4 makes up silence for a gap, and gives it away only by handing over the next block in the same call.
	if (r->used < r->frames || (r->next_frame && block->first_frame != r->next_frame)) r->error = "some of its blocks are missing";
	if (r->error) return 1; // stop
	r->next_frame = block->first_frame + block->frames;
	memcpy(r->planes, planes, block->channels * sizeof *planes);
	r->frames = block->frames, r->used = 0, r->scale = 2.0f / ((uint64_t)1 << block->bits);
	return 0;
}

// The compiler vectorizes this for each constant number of channels.
static inline __attribute__((always_inline)) void interleave(float *restrict dst, const reader *r, int channels, size_t frames) {
	for (size_t i = 0; i < frames; i++)
		for (int channel = 0; channel < channels; channel++) dst[i * channels + channel] = r->planes[channel][r->used + i] * r->scale;
}

const char *sound_flac_read(sound_file *f, int64_t seek_to, float *dst, int64_t *frames) {
	enum { end_of_stream = 4 };
	reader *r = f->flac;
	if (!r) {
		if (!(r = f->flac = calloc(1, sizeof *r))) return "out of memory";
		r->file = f;
		if (!(r->decoder = new()) || init_stream(r->decoder, on_read, on_seek, on_tell, on_length, on_eof, on_block, NULL, on_error, r)) r->error = "out of memory";
	}
	if (!r->error && seek_to >= 0) {
		r->frames = r->used = 0, r->next_frame = seek_to;
		if (!seek_absolute(r->decoder, seek_to) && !r->error) r->error = "the part that is wanted cannot be found in it";
	}
	int64_t done = 0;
	while (!r->error && done < *frames) {
		int64_t count = r->frames - r->used < *frames - done ? r->frames - r->used : *frames - done;
		if (count == 0 && get_state(r->decoder) == end_of_stream) break;
		if (count == 0 && !process_single(r->decoder) && !r->error) r->error = "it ends within a block";
		if (f->channels == 1) interleave(dst + done, r, 1, count);
		else if (f->channels == 2) interleave(dst + 2 * done, r, 2, count);
		else interleave(dst + f->channels * done, r, f->channels, count);
		r->used += count, done += count;
	}
	// The parts of a joined file each count from 0, so that the last one's numbers give too short a length.
	uint64_t end;
	if (!r->error && r->next_frame == (uint64_t)f->frames && get_decode_position(r->decoder, &end) && end + 4 < (uint64_t)f->size &&
	    (f->data[end] == (char)0xff || !memcmp(f->data + end, "fLaC", 4)))
		r->error = "blocks follow its last one, as in files that were joined without being encoded anew";
	*frames = done;
	return r->error;
}

void sound_flac_close(sound_file *f) {
	reader *r = f->flac;
	if (r && r->decoder) delete(r->decoder);
	free(r);
}
