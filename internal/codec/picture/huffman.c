//go:build cgo

// Huffman decoding of baseline JPEG, which is two thirds of libjpeg-turbo's time. That library decodes each unit above
// and beside a crop in full. This finds only where those end. It takes up to two codes at a look-up, and has no
// branch that depends on a coefficient. It gives the library's coefficients exactly, and gives up on anything irregular.

#include "huffman.h"
#include "jpeg_avx512.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

// An entry holds the bits that its code and value take, the places that it moves on in the block, and the mask of the
// value's bits. It is 0 where the code is too long.
#define TAKES(entry) ((entry) & 0xff)
#define MOVES(entry) ((entry) >> 8 & 0xff)
#define MASK(entry) ((entry) >> 16)

// A run of codes is wrong where its block is full before its last code, for the rest then belong to the next block.
// These moves are such that one bit of the place after a run shows that, or a code that is too long.
enum { END_OF_BLOCK = 129, NEEDS_CARE = 64 };

// The place in a block of each coefficient in the stream. Past the end is the last, as in libjpeg.
static const uint8_t zigzag[63 + END_OF_BLOCK + 16] = {
	0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
	35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, [63 ... 62 + END_OF_BLOCK + 16] = 63,
};

static uint32_t entry_for(int length, int symbol) {
	int size = symbol & 15, run = symbol >> 4;
	int moves = size || run == 15 ? run + 1 : END_OF_BLOCK;
	return (uint32_t)(length + size) | (uint32_t)moves << 8 | ((1u << size) - 1) << 16;
}

INLINE int value_of(uint64_t bits, uint32_t entry) {
	int mask = (int)MASK(entry), raw = (int)(bits >> (-entry & 63)) & mask;
	return raw - (mask & ((2 * raw - mask) >> 31));
}

// Gives each window the run of its first two codes, where the second lies in it too.
static void join_codes(huffman_code *code) {
	for (uint64_t window = 0, span; window < 1 << WINDOW_BITS; window += span) {
		uint32_t first = code->one[window];
		int spare = WINDOW_BITS - (int)TAKES(first);
		const huffman_run alone = {first ? first : NEEDS_CARE << 8, 1, 0}; // without a lead, 0 is written where nothing is yet
		if (!first || spare <= 0 || MOVES(first) == END_OF_BLOCK) {
			code->runs[window] = alone, span = 1;
			continue;
		}
		huffman_run both = {0, MOVES(first), (int16_t)value_of(window << (64 - WINDOW_BITS), first)};
		size_t i = 0;
		for (span = 1u << spare; i < span; i++) {
			uint32_t second = code->one[i << TAKES(first)];
			if (!second || (int)TAKES(second) - __builtin_ctz(MASK(second) + 1) > spare) break; // longer codes come last
			both.entry = (first & 0xffff) + second, code->runs[window + i] = both;
		}
		for (; i < span; i++) code->runs[window + i] = alone;
	}
}

static int define_code(huffman_code *code, const uint8_t *definition, size_t size, int is_ac) {
	if (code->limit[16] && !memcmp(code->definition, definition, size)) return 1;
	memcpy(code->definition, definition, size);
	memset(code->one, 0, sizeof code->one);
	code->limit[16] = 0;
	for (int length = 1, value = 0, index = 0; length <= 16; length++, value <<= 1) {
		int count = definition[length - 1];
		if (value + count > 1 << length) return 0;
		code->offset[length] = 16 + index - value;
		for (; count > 0; count--, value++, index++) {
			uint32_t entry = entry_for(length, definition[16 + index]);
			for (int i = 0; length <= WINDOW_BITS && i < 1 << (WINDOW_BITS - length); i++)
				code->one[(value << (WINDOW_BITS - length)) + i] = entry;
		}
		code->limit[length] = value;
	}
	if (is_ac) join_codes(code);
	return 1;
}

static int define_codes(huffman_cache *cache, const uint8_t *at, const uint8_t *end, unsigned *defined) {
	while (at < end) {
		int is_ac = at[0] >> 4, id = at[0] & 15;
		size_t size = 16;
		if (end - at < 17 || is_ac > 1 || id > 3) return 0;
		for (int length = 1; length <= 16; length++) size += at[length];
		if (size > 16 + 256 || size >= (size_t)(end - at) || !define_code(is_ac ? &cache->ac[id] : &cache->dc[id], at + 1, size, is_ac)) return 0;
		*defined |= 1u << (4 * is_ac + id);
		at += 1 + size;
	}
	return 1;
}

static int lay_out_units(huffman_scan *scan, huffman_cache *cache, const uint8_t *frame, const uint8_t *header, int size, unsigned defined) {
	int components = frame[5], widest = 1, tallest = 1;
	if (size != 4 + 2 * components || header[0] != components) return 0;
	for (int c = 0; c < components; c++) {
		const uint8_t *described = frame + 6 + 3 * c, *coded = header + 1 + 2 * c;
		int across = components > 1 ? described[1] >> 4 : 1, down = components > 1 ? described[1] & 15 : 1;
		int dc = coded[1] >> 4, ac = coded[1] & 15;
		if (coded[0] != described[0] || dc > 3 || ac > 3 || !(defined >> dc & 1) || !(defined >> (4 + ac) & 1) || scan->blocks + across * down > MAX_BLOCKS) return 0;
		for (int i = 0; i < across * down; i++, scan->blocks++)
			scan->dc[scan->blocks] = &cache->dc[dc], scan->ac[scan->blocks] = &cache->ac[ac], scan->component[scan->blocks] = c;
		widest = across > widest ? across : widest;
		tallest = down > tallest ? down : tallest;
	}
	scan->unit_width = 8 * widest, scan->unit_height = 8 * tallest;
	scan->last_column = scan->units_across = ((frame[3] << 8 | frame[4]) + scan->unit_width - 1) / scan->unit_width;
	return 1;
}

int shardctl_huffman_open(huffman_scan *scan, huffman_cache *cache, const uint8_t *data, size_t size, uint8_t *scratch) {
	const uint8_t *at = data + 2, *end = data + size, *frame = NULL;
	unsigned defined = 0;
	*scan = (huffman_scan){.source_end = end, .unstuffed = scratch};
	while (end - at >= 4 && at[0] == 0xff) {
		int marker = at[1], length = (at[2] << 8 | at[3]) - 2;
		const uint8_t *segment = at + 4;
		if (length < 0 || length > end - segment) return 0;
		at = segment + length;
		if ((marker == 0xc0 || marker == 0xc1) && !frame && length >= 9 && segment[0] == 8 && segment[5] <= 4 && length == 6 + 3 * segment[5]) {
			frame = segment;
		} else if (marker == 0xc4) {
			if (!define_codes(cache, segment, at, &defined)) return 0;
		} else if (marker == 0xdd && length == 2) {
			scan->restart_interval = segment[0] << 8 | segment[1];
		} else if (marker == 0xda) {
			scan->source = at;
			return frame && lay_out_units(scan, cache, frame, segment, length, defined);
		} else if (marker != 0xdb && marker != 0xfe && (marker & 0xf0) != 0xe0) {
			return 0;
		}
	}
	return 0;
}

static int is_wanted(const huffman_scan *scan, int row, int column) {
	return row >= scan->first_row && column >= scan->first_column && column <= scan->last_column;
}

// Counts the units of the interval that begins here, up to the last that is wanted. The rest are not even walked.
static int units_to_walk(const huffman_scan *scan) {
	if (!scan->restart_interval) return INT32_MAX;
	int end = scan->column + scan->restart_interval - 1, row = end / scan->units_across, column = end % scan->units_across;
	if (column < scan->first_column) row--, column = scan->units_across - 1;
	if (column > scan->last_column) column = scan->last_column;
	int units = row * scan->units_across + column + 1 - scan->column;
	return units > 0 && scan->row + row >= scan->first_row ? units : 0;
}

// Moves on to the next marker, or to shortly before it, without stopping at each 0xff of the data.
static const uint8_t *near_marker(const uint8_t *at, const uint8_t *end) {
#ifdef __SSE2__
	for (; end - at > 64; at += 64) {
		uint64_t found = 0;
		for (int i = 0; i < 64; i += 16) {
			__m128i is_ff = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(at + i)), _mm_set1_epi8(-1));
			__m128i zero_follows = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(at + i + 1)), _mm_setzero_si128());
			found |= (uint64_t)_mm_movemask_epi8(_mm_andnot_si128(zero_follows, is_ff)) << i;
		}
		if (found) return at + __builtin_ctzll(found);
	}
#endif
	return at;
}

// Finds the next marker. If the interval is to be walked, copies it without the zero that follows each 0xff.
static int begin_interval(huffman_scan *scan) {
	const uint8_t *at = scan->source;
	if (scan->next && (at == scan->source_end || *at++ != 0xd0 + (scan->restarts++ & 7))) return 0;
	if (!(scan->units_to_walk = units_to_walk(scan))) at = near_marker(at, scan->source_end);
	uint8_t *out = scan->unstuffed;
#ifdef __x86_64__
	if (has_avx512()) shardctl_unstuff(&out, &at, scan->source_end);
#endif
	for (;;) {
		const uint8_t *found = memchr(at, 0xff, (size_t)(scan->source_end - at));
		if (!found) return 0;
		memcpy(out, at, (size_t)(found - at));
		out += found - at;
		for (at = found; at < scan->source_end && *at == 0xff;) at++;
		if (at == scan->source_end || *at) break;
		*out++ = 0xff, at++;
	}
	memset(out, 0, 16); // what lies beyond is read only by a unit that is then refused
	scan->source = at, scan->next = scan->unstuffed, scan->end = out, scan->bits = 0, scan->count = 0;
	memset(scan->last_dc, 0, sizeof scan->last_dc);
	scan->units_left = scan->restart_interval ? scan->restart_interval : INT32_MAX;
	return 1;
}

static uint32_t long_code(const huffman_code *code, uint64_t bits) {
	for (int length = WINDOW_BITS + 1; length <= 16; length++) {
		int32_t value = (int32_t)(bits >> (64 - length));
		if (value < code->limit[length]) return entry_for(length, code->definition[code->offset[length] + value]);
	}
	return 0;
}

// The stream's next bits, at the top. After take there are at least 56, and window is ready sooner than they are.
typedef struct {
	uint64_t bits, window;
	const uint8_t *next;
	unsigned count;
} bit_reader;

INLINE void refill(bit_reader *in) {
	uint64_t word;
	memcpy(&word, in->next, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
	word = __builtin_bswap64(word);
#endif
	in->bits |= word >> (in->count & 63);
	in->next += (63 - in->count) >> 3;
	in->count |= 56;
}

INLINE void take(bit_reader *in, uint32_t entry) {
	in->bits <<= entry & 63;
	in->window = in->bits >> (64 - WINDOW_BITS);
	in->count -= TAKES(entry);
	refill(in);
}

INLINE int read_unit(huffman_scan *scan, int16_t *const *blocks) {
	bit_reader in = {scan->bits, 0, scan->next, (unsigned)scan->count};
	refill(&in);
	in.window = in.bits >> (64 - WINDOW_BITS);
	for (int b = 0; b < scan->blocks; b++) {
		const huffman_run *runs = scan->ac[b]->runs;
		uint32_t entry = scan->dc[b]->one[in.window];
		if (UNLIKELY(!entry) && !(entry = long_code(scan->dc[b], in.bits))) return 0;
		unsigned dc = scan->last_dc[scan->component[b]] += (unsigned)value_of(in.bits, entry);
		size_t place = 0;
		take(&in, entry);
		int16_t *block = blocks ? blocks[b] : NULL;
		if (blocks) block[0] = (int16_t)dc;
		do {
			size_t before = place;
			entry = runs[in.window].entry, place += MOVES(entry);
			if (UNLIKELY(place & NEEDS_CARE)) {
				const huffman_code *ac = scan->ac[b];
				if (!(entry = ac->one[in.window]) && !(entry = long_code(ac, in.bits))) return 0;
				place = before + MOVES(entry);
			} else if (blocks) {
				block[zigzag[before + runs[in.window].lead_moves]] = runs[in.window].lead_value;
			}
			if (blocks) block[zigzag[place]] = (int16_t)value_of(in.bits, entry);
			take(&in, entry);
		} while (place < 63);
	}
	scan->bits = in.bits, scan->next = in.next, scan->count = (int)in.count;
	return (in.next - scan->end) * 8 <= (ptrdiff_t)in.count;
}

#ifdef __x86_64__
// Shifts by a variable count are cheaper with BMI2, and every processor that has it has MOVBE.
__attribute__((target("bmi2,movbe"))) static int read_unit_bmi2(huffman_scan *scan, int16_t *const *blocks) {
	return blocks ? read_unit(scan, blocks) : read_unit(scan, NULL);
}
#endif

int shardctl_huffman_next(huffman_scan *scan, int16_t *const *blocks) {
	if (scan->units_left == 0 && !begin_interval(scan)) return 0;
	int wanted = blocks && is_wanted(scan, scan->row, scan->column);
	scan->units_left--;
	if (++scan->column == scan->units_across) scan->column = 0, scan->row++;
	if (scan->units_to_walk == 0) return 1;
	scan->units_to_walk--;
#ifdef __x86_64__
	if (__builtin_cpu_supports("bmi2")) return read_unit_bmi2(scan, wanted ? blocks : NULL);
#endif
	return wanted ? read_unit(scan, blocks) : read_unit(scan, NULL);
}
