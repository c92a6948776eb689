//go:build cgo

// The resizer with AVX2.

#include <immintrin.h>

#include "resize.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline))

// The last vector overlaps the one before, so that nothing past a row is read.
AVX2 INLINE void filter_columns(uint8_t *row, int bytes, const uint8_t *top, ptrdiff_t stride, const int16_t *weights, int count) {
	const __m256i zero = _mm256_setzero_si256();
	for (int i = 0; i < bytes; i += 32) {
		if (i > bytes - 32) i = bytes - 32;
		__m256i s0 = _mm256_set1_epi32(1 << (WEIGHT_BITS - 1)), s1 = s0, s2 = s0, s3 = s0;
		for (int tap = 0; tap < count; tap += 2) {
			const uint8_t *upper = top + tap * stride + i;
			const uint8_t *lower = tap + 1 < count ? upper + stride : upper; // its weight is 0 then
			__builtin_prefetch(upper + ROWS_AHEAD * stride);
			__m256i a = _mm256_loadu_si256((const __m256i *)upper), b = _mm256_loadu_si256((const __m256i *)lower);
			__m256i pair = _mm256_set1_epi32(weight_pair(weights + tap));
			__m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
			s0 = _mm256_add_epi32(s0, _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
			s1 = _mm256_add_epi32(s1, _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
			s2 = _mm256_add_epi32(s2, _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
			s3 = _mm256_add_epi32(s3, _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
		}
		__m256i low = _mm256_packs_epi32(_mm256_srai_epi32(s0, WEIGHT_BITS), _mm256_srai_epi32(s1, WEIGHT_BITS));
		__m256i high = _mm256_packs_epi32(_mm256_srai_epi32(s2, WEIGHT_BITS), _mm256_srai_epi32(s3, WEIGHT_BITS));
		_mm256_storeu_si256((__m256i *)(row + i), _mm256_packus_epi16(low, high));
	}
}

// Lays the weights out in the order that filter_row multiplies in, once for all rows. Eight output pixels go together:
// pixel n in the low half of a vector and pixel n+4 in the high half. Pixels past the end repeat the last.
AVX2 static void spread(__m256i *vectors, int32_t *offsets, const filter *x) {
	for (int base = 0; base < x->out; base += 8) {
		int pixel[8];
		for (int n = 0; n < 8; n++) {
			pixel[n] = base + n < x->out ? base + n : x->out - 1;
			*offsets++ = (x->first[pixel[n]] - x->from) * 3;
		}
		for (int tap = 0; tap < x->taps; tap += 2)
			for (int n = 0; n < 4; n++)
				*vectors++ = _mm256_set_m128i(_mm_set1_epi32(weight_pair(x->weights + (size_t)pixel[n + 4] * x->taps + tap)),
				                              _mm_set1_epi32(weight_pair(x->weights + (size_t)pixel[n] * x->taps + tap)));
	}
}

// Adds four taps, or the last two.
AVX2 INLINE __m256i add_taps(__m256i sum, const uint8_t *in, const int32_t *offsets, const __m256i *weights, int left) {
	const __m256i first_two = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
	const __m256i last_two = _mm256_broadcastsi128_si256(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
	__m256i source = _mm256_set_m128i(_mm_loadu_si128((const __m128i *)(in + offsets[4])), _mm_loadu_si128((const __m128i *)(in + offsets[0])));
	sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(source, first_two), weights[0]));
	return left == 2 ? sum : _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(source, last_two), weights[4]));
}

AVX2 INLINE void filter_row(uint8_t *dst, const uint8_t *row, const __m256i *weights, const int32_t *offsets, int out, int taps) {
	const __m256i drop_fourth = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
	for (int base = 0; base < out; base += 8, offsets += 8, weights += 2 * taps, dst += 24) {
		__m256i s0 = _mm256_set1_epi32(1 << (WEIGHT_BITS - 1)), s1 = s0, s2 = s0, s3 = s0;
		for (int tap = 0; tap < taps; tap += 4) {
			s0 = add_taps(s0, row + tap * 3, offsets, weights + 2 * tap, taps - tap);
			s1 = add_taps(s1, row + tap * 3, offsets + 1, weights + 2 * tap + 1, taps - tap);
			s2 = add_taps(s2, row + tap * 3, offsets + 2, weights + 2 * tap + 2, taps - tap);
			s3 = add_taps(s3, row + tap * 3, offsets + 3, weights + 2 * tap + 3, taps - tap);
		}
		__m256i low = _mm256_packs_epi32(_mm256_srai_epi32(s0, WEIGHT_BITS), _mm256_srai_epi32(s1, WEIGHT_BITS));
		__m256i high = _mm256_packs_epi32(_mm256_srai_epi32(s2, WEIGHT_BITS), _mm256_srai_epi32(s3, WEIGHT_BITS));
		__m256i rgb = _mm256_shuffle_epi8(_mm256_packus_epi16(low, high), drop_fourth);
		rgb = _mm256_permutevar8x32_epi32(rgb, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 7, 7));
		if (out - base >= 8) {
			_mm_storeu_si128((__m128i *)dst, _mm256_castsi256_si128(rgb));
			_mm_storel_epi64((__m128i *)(dst + 16), _mm256_extracti128_si256(rgb, 1));
		} else {
			uint8_t last[32];
			_mm256_storeu_si256((__m256i *)last, rgb);
			memcpy(dst, last, (size_t)(out - base) * 3);
		}
	}
}

INLINE void filter_grey_row(uint8_t *dst, const uint8_t *row, const filter *x, int taps) {
	const int16_t *weights = x->weights;
	for (int i = 0; i < x->out; i++) {
		const uint8_t *in = row + (x->first[i] - x->from);
		int32_t sum = 1 << (WEIGHT_BITS - 1);
		for (int tap = 0; tap < taps; tap += 2, weights += 2) sum += weights[0] * in[tap] + weights[1] * in[tap + 1];
		sum >>= WEIGHT_BITS;
		dst[i] = (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
	}
}

AVX2 void shardctl_resize_avx2(uint8_t *dst, const uint8_t *src, ptrdiff_t stride, int channels, filter x, filter y, uint8_t *rows, size_t row_room, uint8_t *scratch) {
	__m256i *weights = (__m256i *)(((uintptr_t)scratch + 31) & ~(uintptr_t)31);
	int32_t *offsets = (int32_t *)(weights + (channels == 1 ? 0 : (size_t)(x.out + 7) / 8 * x.taps * 2));
	if (channels != 1) spread(weights, offsets, &x);
	for (int i = 0; i <= y.out; i++) { // the columns run a row ahead, as with AVX-512
		if (i < y.out)
			filter_columns(rows + i % 2 * row_room, (x.to - x.from) * channels, src + (y.first[i] - y.from) * stride, stride, y.weights + (size_t)i * y.taps, y.count[i]);
		if (i == 0) continue;
		const uint8_t *row = rows + (i - 1) % 2 * row_room;
		if (channels == 1) filter_grey_row(dst, row, &x, x.taps);
		else if (x.taps == 2) filter_row(dst, row, weights, offsets, x.out, 2);
		else if (x.taps == 4) filter_row(dst, row, weights, offsets, x.out, 4);
		else filter_row(dst, row, weights, offsets, x.out, x.taps);
		dst += x.out * channels;
	}
}
