//go:build cgo

// Undoes PNG's filters, all samples of a pixel at once.

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { NONE, LEFT, ABOVE, AVERAGE, PAETH };

// The first four lanes are a pixel, and what follows it if it is shorter.
typedef int16_t pixel __attribute__((vector_size(16)));
typedef uint8_t narrow_pixel __attribute__((vector_size(8)));
typedef uint8_t bytes __attribute__((vector_size(16)));

INLINE pixel load(const uint8_t *at) {
	narrow_pixel narrow;
	memcpy(&narrow, at, sizeof narrow);
	return __builtin_convertvector(narrow, pixel);
}

INLINE pixel distance(pixel d) { return (d ^ d >> 15) - (d >> 15); }

INLINE pixel choose(pixel mask, pixel yes, pixel no) { return (yes & mask) | (no & ~mask); }

INLINE pixel paeth(pixel left, pixel above, pixel corner) {
	pixel to_left = distance(above - corner), to_above = distance(left - corner), to_corner = distance(left + (above - corner - corner));
	return choose((to_left > to_above) | (to_left > to_corner), choose(to_above > to_corner, corner, above), left);
}

INLINE void undo(uint8_t *row, const uint8_t *upper, size_t length, size_t samples, int filter) {
	pixel left = {0}, corner = {0};
	for (size_t i = 0; i < length; i += samples) {
		pixel above = load(upper + i);
		left = (load(row + i) + (filter == LEFT ? left : filter == AVERAGE ? (left + above) >> 1 : paeth(left, above, corner))) & 0xff;
		corner = above;
		narrow_pixel narrow = __builtin_convertvector(left, narrow_pixel);
		memcpy(row + i, &narrow, samples);
	}
}

static void undo_above(uint8_t *row, const uint8_t *upper, size_t length) {
	size_t i = 0;
	for (bytes a, b; i + sizeof a <= length; i += sizeof a) {
		memcpy(&a, row + i, sizeof a), memcpy(&b, upper + i, sizeof b);
		a += b;
		memcpy(row + i, &a, sizeof a);
	}
	for (; i < length; i++) row[i] += upper[i];
}

INLINE int undo_rows(uint8_t *upper, size_t stride, size_t height, size_t samples) {
	for (uint8_t *row = upper + stride; height > 0; height--, upper = row, row += stride) {
		if (row[0] == LEFT) undo(row + 1, upper + 1, stride - 1, samples, LEFT);
		else if (row[0] == ABOVE) undo_above(row + 1, upper + 1, stride - 1);
		else if (row[0] == AVERAGE) undo(row + 1, upper + 1, stride - 1, samples, AVERAGE);
		else if (row[0] == PAETH) undo(row + 1, upper + 1, stride - 1, samples, PAETH);
		else if (row[0] != NONE) return 0;
	}
	return 1;
}

// rows begins with one of zeros, and has 8 bytes after the last. Returns 0 at a filter that does not exist.
int shardctl_png_unfilter(uint8_t *rows, size_t stride, size_t height, int samples) {
	switch (samples) {
	case 1: return undo_rows(rows, stride, height, 1);
	case 2: return undo_rows(rows, stride, height, 2);
	case 3: return undo_rows(rows, stride, height, 3);
	}
	return undo_rows(rows, stride, height, 4);
}
