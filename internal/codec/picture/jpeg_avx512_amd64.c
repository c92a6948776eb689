//go:build cgo

// Parts of decoding JPEG with AVX-512, which libjpeg-turbo does not use.

#include <immintrin.h>

#include "jpeg_avx512.h"

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,avx512vnni")))
#define INLINE static inline __attribute__((always_inline)) AVX512

AVX512 void shardctl_unstuff(uint8_t **out, const uint8_t **at, const uint8_t *end) {
	uint8_t *to = *out;
	const uint8_t *from = *at;
	uint64_t begins_with_zero = 0; // that belongs to the last vector's 0xff
	for (; end - from > 64; from += 64) {
		__m512i data = _mm512_loadu_si512(from), following = _mm512_loadu_si512(from + 1);
		uint64_t is_ff = _mm512_cmpeq_epi8_mask(data, _mm512_set1_epi8(-1)), is_kept = ~(is_ff << 1 | begins_with_zero);
		if (is_ff & _mm512_test_epi8_mask(following, following)) break;
		_mm512_storeu_si512(to, _mm512_mask_compress_epi8(data, is_kept, data));
		to += __builtin_popcountll(is_kept), begins_with_zero = is_ff >> 63;
	}
	*out = to, *at = from + begins_with_zero;
}

// Lists f(0, n) to f(15, n), so that the tables below can be written as formulas.
#define FOUR(f, i, n) f(i, n), f((i + 1), n), f((i + 2), n), f((i + 3), n)
#define SIXTEEN(f, i, n) FOUR(f, i, n), FOUR(f, i + 4, n), FOUR(f, i + 8, n), FOUR(f, i + 12, n)
#define SIXTY_FOUR(f, n) SIXTEEN(f, 0, n), SIXTEEN(f, 16, n), SIXTEEN(f, 32, n), SIXTEEN(f, 48, n)

typedef int32_t ints __attribute__((vector_size(64)));
typedef uint8_t bytes __attribute__((vector_size(64)));

// The library's butterflies round only at the end of a pass, so a pass is exactly a product with a matrix. Its outputs
// k and 7-k are the sum and the difference of what the even and the odd frequencies give. One instruction multiplies
// a pair of frequencies, and the pairs are 0 and 2, 4 and 6, 1 and 3, and 5 and 7.
#define FREQUENCY(place) ((place) % 4 * 2 + (place) / 4)
#define PAIR(first, second) (int32_t)((uint16_t)(first) | (uint32_t)(second) << 16)
#define EIGHT_TIMES(x) x, x, x, x, x, x, x, x
#define OUTPUTS(a, b, c, d) {EIGHT_TIMES(PAIR(a, b)), EIGHT_TIMES(PAIR(c, d))}

// For each pair of frequencies, its weights in the outputs 0 and 1, and in 2 and 3.
static const ints weights[4][2] = {
	{OUTPUTS(8192, 10703, 8192, 4433), OUTPUTS(8192, -4433, 8192, -10703)},
	{OUTPUTS(8192, 4433, -8192, -10704), OUTPUTS(-8192, 10704, 8192, -4433)},
	{OUTPUTS(11363, 9633, 9633, -2259), OUTPUTS(6437, -11362, 2260, -6436)},
	{OUTPUTS(6437, 2260, -11362, -6436), OUTPUTS(2261, 9633, 9633, -11363)},
};

// A block as 16-bit numbers: the outputs 0 to 3 of eight lines, and the outputs 7 down to 4.
typedef struct {
	__m512i first, last;
} block;

// Where a pass leaves an output of a line, counted in numbers through both vectors.
#define RANK(output) ((output) < 4 ? (output) : 7 - (output))
#define PLACE(output, line) ((output) / 4 * 32 + RANK(output) % 2 * 16 + (line) / 4 * 8 + RANK(output) / 2 * 4 + (line) % 4)

// Each of pairs holds one pair of frequencies of eight lines, twice over.
INLINE block pass(const __m512i pairs[4], int dropped_bits) {
	__m512i sums[2], differences[2];
#pragma GCC unroll 2
	for (int half = 0; half < 2; half++) {
		__m512i even = _mm512_dpwssd_epi32(_mm512_set1_epi32(1 << (dropped_bits - 1)), pairs[0], (__m512i)weights[0][half]);
		even = _mm512_dpwssd_epi32(even, pairs[1], (__m512i)weights[1][half]);
		__m512i odd = _mm512_dpwssd_epi32(_mm512_madd_epi16(pairs[2], (__m512i)weights[2][half]), pairs[3], (__m512i)weights[3][half]);
		sums[half] = _mm512_srai_epi32(_mm512_add_epi32(even, odd), dropped_bits);
		differences[half] = _mm512_srai_epi32(_mm512_sub_epi32(even, odd), dropped_bits);
	}
	return (block){_mm512_packs_epi32(sums[0], sums[1]), _mm512_packs_epi32(differences[0], differences[1])};
}

// The first pass goes down the columns, which it takes in the order of the pairs so that the second finds those side by
// side. A vector holds four rows, of which the even or the odd two make a pair.
#define BYTE_OF_COLUMNS(i, parity) (((parity) + (i) / 2 % 2 * 2) * 16 + FREQUENCY((i) / 4 % 8) * 2 + (i) % 2)
#define PAIR_OF_ROWS(i, pair) (PLACE((i) % 8, 2 * (pair)) / 2)
// Packing the numbers to bytes interleaves the two vectors by eights.
#define PACKED(place) ((place) % 32 / 8 * 16 + (place) / 32 * 8 + (place) % 8)
#define BYTE_OF_RESULT(i, _) PACKED(PLACE((i) % 8, (i) / 8))

AVX512 int shardctl_inverse_dct(const int16_t *coefficients, const uint16_t *quantizers, uint8_t *const *rows, unsigned column) {
	const __m512i even = (__m512i)(bytes){SIXTY_FOUR(BYTE_OF_COLUMNS, 0)}, odd = (__m512i)(bytes){SIXTY_FOUR(BYTE_OF_COLUMNS, 1)};
	__m512i upper = _mm512_mullo_epi16(_mm512_loadu_si512(coefficients), _mm512_loadu_si512(quantizers));
	__m512i lower = _mm512_mullo_epi16(_mm512_loadu_si512(coefficients + 32), _mm512_loadu_si512(quantizers + 32));
	block b = pass((__m512i[]){_mm512_permutexvar_epi8(even, upper), _mm512_permutexvar_epi8(even, lower), _mm512_permutexvar_epi8(odd, upper), _mm512_permutexvar_epi8(odd, lower)}, 11);
	// The library adds two of these in 16 bits. A pass magnifies, so its inputs were small enough for that too.
	if (_mm512_test_epi16_mask(_mm512_or_si512(_mm512_abs_epi16(b.first), _mm512_abs_epi16(b.last)), _mm512_set1_epi16(-(1 << 14)))) return 0;
#define ROWS(pair) _mm512_permutex2var_epi32(b.first, (__m512i)(ints){SIXTEEN(PAIR_OF_ROWS, 0, pair)}, b.last)
	b = pass((__m512i[]){ROWS(0), ROWS(1), ROWS(2), ROWS(3)}, 18);
	bytes levels = (bytes)_mm512_permutexvar_epi8((__m512i)(bytes){SIXTY_FOUR(BYTE_OF_RESULT, 0)}, _mm512_packs_epi16(b.first, b.last)) + 128;
#pragma GCC unroll 8
	for (int row = 0; row < 8; row++) __builtin_memcpy(rows[row] + column, (uint8_t *)&levels + 8 * row, 8);
	return 1;
}

// Red and green are packed into one vector by eights, and blue into the first eights of another.
#define BYTE_OF_RGB(i, first) (((i) + (first)) % 3 / 2 * 64 + ((i) + (first)) % 3 % 2 * 8 + ((i) + (first)) / 3 % 32 / 8 * 16 + ((i) + (first)) / 3 % 8)

INLINE __m512i load_levels(const uint8_t *at, __mmask32 inside) { return _mm512_cvtepu8_epi16(_mm512_castsi512_si256(_mm512_maskz_loadu_epi8(inside, at))); }

INLINE __mmask64 first_bytes(int count) { return count >= 64 ? ~0ull : count <= 0 ? 0 : (1ull << count) - 1; }

// The weights are the library's, less the whole numbers that would not fit in 16 bits.
INLINE void convert_pixels(uint8_t *rgb, const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int count) {
	const __mmask32 inside = (__mmask32)first_bytes(count);
	const __m512i middle = _mm512_set1_epi16(128), half = _mm512_set1_epi32(1 << 15), of_green = _mm512_set1_epi32(PAIR(-22554, 18734));
	__m512i luma = load_levels(y, inside), blue = _mm512_sub_epi16(load_levels(cb, inside), middle), red = _mm512_sub_epi16(load_levels(cr, inside), middle);
	__m512i green = _mm512_packs_epi32(_mm512_srai_epi32(_mm512_dpwssd_epi32(half, _mm512_unpacklo_epi16(blue, red), of_green), 16),
	                                   _mm512_srai_epi32(_mm512_dpwssd_epi32(half, _mm512_unpackhi_epi16(blue, red), of_green), 16));
	green = _mm512_add_epi16(green, _mm512_sub_epi16(luma, red));
	red = _mm512_add_epi16(_mm512_mulhrs_epi16(red, _mm512_set1_epi16(13173)), _mm512_add_epi16(luma, red));
	blue = _mm512_add_epi16(_mm512_mulhrs_epi16(blue, _mm512_set1_epi16(-7471)), _mm512_add_epi16(luma, _mm512_add_epi16(blue, blue)));
	__m512i red_and_green = _mm512_packus_epi16(red, green), blues = _mm512_packus_epi16(blue, blue);
	_mm512_mask_storeu_epi8(rgb, first_bytes(3 * count), _mm512_permutex2var_epi8(red_and_green, (__m512i)(bytes){SIXTY_FOUR(BYTE_OF_RGB, 0)}, blues));
	_mm512_mask_storeu_epi8(rgb + 64, first_bytes(3 * count - 64), _mm512_permutex2var_epi8(red_and_green, (__m512i)(bytes){SIXTY_FOUR(BYTE_OF_RGB, 64)}, blues));
}

AVX512 void shardctl_ycc_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int width) {
	int x = 0;
	for (; x + 32 <= width; x += 32) convert_pixels(rgb + 3 * x, y + x, cb + x, cr + x, 32);
	if (x < width) convert_pixels(rgb + 3 * x, y + x, cb + x, cr + x, width - x);
}
