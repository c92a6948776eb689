//go:build cgo

// Loading libjpeg-turbo, and cropped decoding with it.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "jpeg_avx512.h"
#include "libjpeg.h"

jpeg_library lib;

static void fail(session *s, const char *message) {
	strcpy(s->message, message);
	longjmp(s->escape, 1);
}

static void on_error(codec *state) {
	session *s = (session *)state;
	s->errors.format(state, s->message);
	longjmp(s->escape, 1);
}

// The library only warns when it makes pixels up. Other warnings, such as of stray bytes, are common in sound files.
static void on_message(codec *state, int level) {
	static const char *const lost_pixels[] = {"remature end", "bad Huffman", "bad arithmetic", "instead of RST"};
	session *s = (session *)state;
	if (level >= 0)
		return;
	s->errors.format(state, s->message);
	for (size_t i = 0; i < sizeof lost_pixels / sizeof *lost_pixels; i++)
		if (strstr(s->message, lost_pixels[i]))
			longjmp(s->escape, 1);
}

void shardctl_jpeg_prepare(session *s) {
	memset(&s->state, 0, sizeof s->state);
	s->state.errors = lib.std_error(&s->errors);
	s->errors.on_error = on_error;
	s->errors.on_message = on_message;
}

// The library refuses a wrong version, and then a wrong size, with an error that holds the right one.
static int expected_instead_of(void (*create)(codec *, int, size_t), int version) {
	static session s;
	shardctl_jpeg_prepare(&s);
	if (!setjmp(s.escape))
		create(&s.state, version, 0);
	return s.errors.parameters[0];
}

#define FIND(name) (*(void **)&lib.name = dlsym(handle, "jpeg_" #name))

static const char *release(void) {
	static char text[MESSAGE_BYTES];
	error_handler errors;
	lib.std_error(&errors);
	const char *copyright = "";
	for (int i = 0; i <= errors.last_message; i++)
		if (errors.messages[i] && strstr(errors.messages[i], "Copyright"))
			copyright = errors.messages[i];
	snprintf(text, sizeof text, "libjpeg %d %s", lib.version, copyright);
	return text;
}

const char *shardctl_jpeg_load(const char *library) {
	void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	if (!handle || !FIND(std_error) || !FIND(CreateDecompress) || !FIND(mem_src) || !FIND(read_header) || !FIND(start_decompress) ||
	    !FIND(crop_scanline) || !FIND(skip_scanlines) || !FIND(read_scanlines) || !FIND(destroy) || !FIND(CreateCompress) || !FIND(mem_dest) ||
	    !FIND(set_defaults) || !FIND(set_quality) || !FIND(start_compress) || !FIND(write_scanlines) || !FIND(finish_compress) ||
	    !FIND(read_coefficients) || !FIND(copy_critical_parameters) || !FIND(write_coefficients))
		return NULL;
	lib.version = expected_instead_of(lib.CreateDecompress, 0);
	lib.struct_size = (size_t)expected_instead_of(lib.CreateDecompress, lib.version);
	lib.compressor_size = (size_t)expected_instead_of(lib.CreateCompress, lib.version);
	int is_known = (lib.version == 62 || lib.version == 80) && lib.struct_size <= sizeof(codec) && lib.compressor_size <= sizeof(codec);
	return is_known ? release() : NULL;
}

// JPEG files hold inks inverted, as Photoshop wrote them.
static void convert_inks(uint8_t *row, unsigned width, unsigned channels) {
	for (unsigned x = 0; x < width; x++) {
		uint8_t rgb[3];
		for (int c = 0; c < 3; c++)
			rgb[c] = (uint8_t)((row[4 * x + c] * row[4 * x + 3] + 127) / 255);
		if (channels == 1)
			row[x] = (uint8_t)((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16);
		else
			memcpy(row + 3 * x, rgb, 3);
	}
}

static int decode_unit(codec *state, int16_t *const *blocks) {
	session *s = (session *)state;
	if (!shardctl_huffman_next(&s->scan, blocks))
		fail(s, "its coded data is irregular");
	s->units_decoded++;
	return 1;
}

// The decompressor ends in pointers to its stages. In each of these, the functions that do the work come from the second
// member on. That is private to the library, so turbo.go tests it once before relying on it.
enum { ENTROPY_DECODER = 5, INVERSE_DCT = 4, COLOR_CONVERTER = 2 }; // from the end

static void **functions_of(session *s, int stage) {
	void **members;
	memcpy(&members, (char *)&s->state + lib.struct_size - stage * sizeof members, sizeof members);
	return members + 1;
}

static void replace_entropy_decoder(session *s, const jpeg_region *region) {
	unsigned width = (unsigned)s->scan.unit_width / region->reduction, height = (unsigned)s->scan.unit_height / region->reduction;
	s->scan.first_column = (int)(region->x / width);
	s->scan.last_column = (int)((region->x + region->width - 1) / width);
	s->scan.first_row = (int)(region->y / height) - (s->scan.unit_height > 8); // smoothing coarse colour looks a row up
	*functions_of(s, ENTROPY_DECODER) = (void *)decode_unit;
}

#ifdef __x86_64__
static void invert_block(codec *state, const component *of, const int16_t *coefficients, uint8_t *const *rows, unsigned column) {
	if (!shardctl_inverse_dct(coefficients, of->quantizers, rows, column))
		fail((session *)state, "its coefficients are out of range");
}

static void convert_rows(codec *state, uint8_t **const *planes, unsigned first, uint8_t *const *rgb, int rows) {
	for (int i = 0; i < rows; i++)
		shardctl_ycc_to_rgb(rgb[i], planes[0][first + i], planes[1][first + i], planes[2][first + i], (int)state->output_width);
}

static void use_wider_vectors(session *s, const jpeg_region *region) {
	if (!has_avx512())
		return;
	for (int c = 0; region->reduction == 1 && c < s->state.components; c++)
		functions_of(s, INVERSE_DCT)[c] = (void *)invert_block;
	if (s->state.stored_colors == COLORS_YCC && s->state.output_colors == COLORS_RGB)
		*functions_of(s, COLOR_CONVERTER) = (void *)convert_rows;
}
#else
static void use_wider_vectors(session *s, const jpeg_region *region) {}
#endif

static void decode(session *s, const uint8_t *data, size_t size, jpeg_region *region, uint8_t *rgb, size_t capacity) {
	codec *state = &s->state;
	lib.CreateDecompress(state, lib.version, lib.struct_size);
	lib.mem_src(state, data, size);
	lib.read_header(state, 1);
	int inks = state->components == 4;
	state->output_colors = inks ? COLORS_CMYK : region->channels == 1 ? COLORS_GREY : COLORS_RGB;
	state->scale_numerator = 1;
	state->scale_denominator = region->reduction;
	lib.start_decompress(state);
	if (region->y + region->height > state->output_height)
		fail(s, "its headers disagree about its size");
	lib.crop_scanline(state, &region->x, &region->width);
	region->stride = (size_t)region->width * (inks ? 4 : region->channels);
	if (region->stride * region->height > capacity)
		fail(s, "its headers disagree about its size");
	if (s->has_scan) {
		replace_entropy_decoder(s, region);
		use_wider_vectors(s, region);
	}
	if (region->y > 0)
		lib.skip_scanlines(state, region->y);
	for (unsigned y = 0; y < region->height;) {
		uint8_t *rows[16];
		unsigned wanted = region->height - y < 16 ? region->height - y : 16;
		for (unsigned i = 0; i < wanted; i++)
			rows[i] = rgb + (y + i) * region->stride;
		unsigned got = lib.read_scanlines(state, rows, wanted);
		if (got == 0)
			fail(s, "it ends early");
		for (unsigned i = 0; inks && i < got; i++)
			convert_inks(rows[i], region->width, region->channels);
		y += got;
	}
}

int shardctl_jpeg_give_up(session *s, char *message) {
	memcpy(message, s->message, sizeof s->message);
	lib.destroy(&s->state);
	return 1;
}

// Each picture gets a new decompressor: a reused one would lend its tables to a file that lacks them.
int shardctl_jpeg_decode(const uint8_t *data, size_t size, jpeg_region *region, uint8_t *rgb, size_t capacity, huffman_cache *cache, uint8_t *scratch) {
	session s;
	shardctl_jpeg_prepare(&s);
	s.has_scan = cache && shardctl_huffman_open(&s.scan, cache, data, size, scratch);
	s.units_decoded = 0;
	if (setjmp(s.escape))
		return shardctl_jpeg_give_up(&s, region->error);
	decode(&s, data, size, region, rgb, capacity);
	region->units_decoded = s.units_decoded;
	lib.destroy(&s.state);
	return 0;
}
