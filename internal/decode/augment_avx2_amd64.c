//go:build cgo

// Colours and warps with AVX2. FMA is left off, since it would round differently from the Go that this stands in for.

#include <immintrin.h>

#include "augment.h"
#include "resize.h"

#define AVX2 __attribute__((target("avx2,no-fma")))
#define INLINE static inline __attribute__((always_inline)) AVX2

// Eight numbers, with C's operators.
typedef int32_t ints __attribute__((vector_size(32)));
typedef float floats __attribute__((vector_size(32)));

INLINE ints all(int value) { return (ints)_mm256_set1_epi32(value); }
INLINE ints least(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE ints most(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE ints choose(ints mask, ints yes, ints no) { return (ints)_mm256_blendv_epi8((__m256i)no, (__m256i)yes, (__m256i)mask); }
INLINE floats to_floats(ints a) { return __builtin_convertvector(a, floats); }
INLINE ints truncate(floats a) { return __builtin_convertvector(a, ints); }
INLINE ints times(ints a, ints b) { return (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); } // both from 0 to 32767

INLINE ints load_levels(const uint8_t *at) { return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at)); }

// Each half of the result has four levels of a, then of b, c and d, clamped.
INLINE __m256i to_bytes(ints a, ints b, ints c, ints d) {
	return _mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b), _mm256_packs_epi32((__m256i)c, (__m256i)d));
}

AVX2 size_t shardctl_map_levels(uint8_t *pixels, size_t size, uint8_t keeps, int inverts_from, uint8_t adds_to_dark) {
	typedef uint8_t bytes __attribute__((vector_size(32), aligned(1), may_alias));
	const uint8_t threshold = (uint8_t)inverts_from, inverts = inverts_from > 255 ? 0 : 0xff;
	size_t done = 0;
	for (; done + 32 <= size; done += 32) {
		bytes levels = *(bytes *)(pixels + done);
		*(bytes *)(pixels + done) = ((levels & keeps) ^ ((bytes)(levels >= threshold) & inverts)) + ((bytes)(levels < 128) & adds_to_dark);
	}
	return done;
}

INLINE ints blend(ints base, ints level, float factor) { return truncate(to_floats(base) + factor * to_floats(level - base)); }

AVX2 size_t shardctl_blend(uint8_t *pixels, size_t size, int base, float factor) {
	size_t done = 0;
	for (; done + 32 <= size; done += 32) {
		uint8_t *at = pixels + done;
		__m256i bytes = to_bytes(blend(all(base), load_levels(at), factor), blend(all(base), load_levels(at + 8), factor),
		                         blend(all(base), load_levels(at + 16), factor), blend(all(base), load_levels(at + 24), factor));
		_mm256_storeu_si256((__m256i *)at, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
	}
	return done;
}

// Eight pixels, which take 24 bytes.
typedef struct {
	ints r, g, b;
} colors;

INLINE colors load_colors(const uint8_t *at) {
	const ints red = (ints){0, 3, 6, 9, 4, 7, 10, 13} | (int32_t)0x80808000; // a shuffle clears a byte whose top bit is set
	__m256i bytes = _mm256_loadu2_m128i((const __m128i *)(at + 8), (const __m128i *)at);
	return (colors){(ints)_mm256_shuffle_epi8(bytes, (__m256i)red), (ints)_mm256_shuffle_epi8(bytes, (__m256i)(red + 1)), (ints)_mm256_shuffle_epi8(bytes, (__m256i)(red + 2))};
}

INLINE void store_colors(uint8_t *at, ints r, ints g, ints b) {
	const __m256i interleave = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, -1, -1, -1, -1));
	__m256i bytes = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(to_bytes(r, g, b, b), interleave), _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 7, 7));
	_mm_storeu_si128((__m128i *)at, _mm256_castsi256_si128(bytes));
	_mm_storel_epi64((__m128i *)(at + 16), _mm256_extracti128_si256(bytes, 1));
}

INLINE ints luma(colors c) { return (times(c.r, all(19595)) + times(c.g + c.g, all(38470 / 2)) + times(c.b, all(7471)) + (1 << 15)) >> 16; }

AVX2 size_t shardctl_sum_greys(const uint8_t *pixels, size_t size, int64_t *sum) {
	__m256i sums = _mm256_setzero_si256();
	size_t done = 0;
	for (; done + 24 <= size; done += 24) sums = _mm256_add_epi64(sums, _mm256_sad_epu8((__m256i)luma(load_colors(pixels + done)), _mm256_setzero_si256()));
	*sum = sums[0] + sums[1] + sums[2] + sums[3];
	return done;
}

AVX2 size_t shardctl_saturate(uint8_t *pixels, size_t size, float factor) {
	size_t done = 0;
	for (; done + 24 <= size; done += 24) {
		colors c = load_colors(pixels + done);
		ints grey = luma(c);
		store_colors(pixels + done, blend(grey, c.r, factor), blend(grey, c.g, factor), blend(grey, c.b, factor));
	}
	return done;
}

// With numbers this small, no quotient rounds up to a whole number that it falls short of.
INLINE ints divide(ints a, ints b) { return truncate(to_floats(a) / to_floats(most(b, all(1)))); }

INLINE ints lower(ints value, floats fall, ints share) {
	return value - truncate(fall * to_floats(least(most(share, all(0)), all(255))) * (1.0f / (255 * 255)) + 0.5f);
}

AVX2 size_t shardctl_turn_hue(uint8_t *pixels, size_t size, int turn) {
	size_t done = 0;
	for (; done + 24 <= size; done += 24) {
		colors c = load_colors(pixels + done);
		ints value = most(most(c.r, c.g), c.b), chroma = value - least(least(c.r, c.g), c.b), whole_turn = times(chroma, all(6));
		ints sixths = choose(c.r == value, c.g - c.b + (whole_turn & (c.g < c.b)), choose(c.g == value, 2 * chroma + c.b - c.r, 4 * chroma + c.r - c.g));
		ints hue = times((divide(times(sixths, all(255)), whole_turn) + turn) & 255, all(6));
		floats fall = to_floats(times(value, divide(times(chroma, all(255)), value)));
		store_colors(pixels + done, lower(value, fall, least(hue - 255, 1275 - hue)), lower(value, fall, most(255 - hue, hue - 765)), lower(value, fall, most(765 - hue, hue - 1275)));
	}
	return done;
}

AVX2 size_t shardctl_sharpen(uint8_t *dst, const uint8_t *src, ptrdiff_t size, ptrdiff_t stride, int channels, float factor) {
	ptrdiff_t done = 0;
	for (; done + 8 <= size; done += 8) {
		ints level = load_levels(src + done), sum = 4 * level + 6;
		for (int row = -1; row <= 1; row++) {
			const uint8_t *middle = src + done + row * stride;
			sum += load_levels(middle - channels) + load_levels(middle) + load_levels(middle + channels);
		}
		ints result = blend(times(sum, all(20165)) >> 18, level, factor); // which divides by 13
		__m256i bytes = to_bytes(result, result, result, result);
		_mm_storel_epi64((__m128i *)(dst + done), _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
	}
	return (size_t)done;
}

// Filters along two rows, one in each half, giving a sum for each channel.
INLINE __m256i filter_two_rows(const uint8_t *upper, const uint8_t *lower, int channels, const int16_t *weights) {
	const ints first_two = ((ints){0, 1, 2, 0, 0, 1, 2, 0} * 0x10001 + (channels << 16)) | (int32_t)0x80008000, last_two = first_two + 2 * channels * 0x10001;
	__m256i bytes = _mm256_loadu2_m128i((const __m128i *)lower, (const __m128i *)upper);
	return _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(bytes, (__m256i)first_two), _mm256_set1_epi32(weight_pair(weights))),
	                        _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, (__m256i)last_two), _mm256_set1_epi32(weight_pair(weights + 2))));
}

INLINE void warp(uint8_t *dst, const uint8_t *bordered, int64_t width, int64_t height, int channels, const uint8_t *fill, warp_path path, const int16_t *weights) {
	enum { DROPPED = PLACE_BITS - FRACTION_BITS, NARROWED = WEIGHT_BITS - BETWEEN_BITS };
	const int64_t to_first_tap = ((2ll * WARP_BORDER - 3) << (PLACE_BITS - 1)) + (1 << (DROPPED - 1)), stride = (width + 2 * WARP_BORDER) * channels;
	const __m256i pair_for_each_half = _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1);
	for (int64_t line = 0; line < height; line++, path.x += path.x_down, path.y += path.y_down) {
		for (int64_t x = path.x, y = path.y, left = width; left > 0; x += path.x_across, y += path.y_across, left--, dst += channels) {
			if ((uint64_t)x >= (uint64_t)width << PLACE_BITS || (uint64_t)y >= (uint64_t)height << PLACE_BITS) {
				memcpy(dst, fill, (size_t)channels);
				continue;
			}
			int64_t column = (x + to_first_tap) >> DROPPED, row = (y + to_first_tap) >> DROPPED;
			const int16_t *across = weights + 4 * (uint8_t)column, *down = weights + 4 * (uint8_t)row;
			const uint8_t *corner = bordered + (row >> FRACTION_BITS) * stride + (column >> FRACTION_BITS) * channels;
			__m256i even = filter_two_rows(corner, corner + 2 * stride, channels, across), odd = filter_two_rows(corner + stride, corner + 3 * stride, channels, across);
			__m256i pairs = _mm256_blend_epi16(_mm256_srai_epi32(even, NARROWED), _mm256_slli_epi32(odd, 16 - NARROWED), 0xaa);
			__m256i sums = _mm256_madd_epi16(pairs, _mm256_permutevar8x32_epi32(_mm256_castsi128_si256(_mm_loadl_epi64((const __m128i *)down)), pair_for_each_half));
			__m128i levels = _mm_srai_epi32(_mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)), WEIGHT_BITS + BETWEEN_BITS);
			levels = _mm_packs_epi32(levels, levels);
			uint32_t pixel = (uint32_t)_mm_cvtsi128_si32(_mm_packus_epi16(levels, levels));
			memcpy(dst, &pixel, (size_t)channels);
		}
	}
}

AVX2 void shardctl_warp(uint8_t *dst, const uint8_t *bordered, int64_t width, int64_t height, int channels, const uint8_t *fill, warp_path path, const int16_t *weights) {
	if (channels == 1) warp(dst, bordered, width, height, 1, fill, path, weights);
	else warp(dst, bordered, width, height, 3, fill, path, weights);
}
