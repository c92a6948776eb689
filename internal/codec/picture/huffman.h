#pragma once

#include <stddef.h>
#include <stdint.h>

enum { WINDOW_BITS = 10, MAX_BLOCKS = 10, SCAN_PADDING = 4096 };

// The one or two codes in a window. entry takes and moves for both, and the last one's value may reach beyond the window.
// Of two, the first is the lead: a coefficient that lies so many places past the window's start.
typedef struct {
	uint32_t entry;
	uint16_t lead_moves;
	int16_t lead_value;
} huffman_run;

// The look-up tables of one Huffman code, indexed by the next WINDOW_BITS of the stream.
typedef struct {
	uint8_t definition[16 + 256]; // as in the file, so that the next picture may reuse them
	uint32_t one[1 << WINDOW_BITS];
	huffman_run runs[1 << WINDOW_BITS];
	int32_t limit[17], offset[17];
} huffman_code;

// What a decoder keeps from picture to picture. Zeroed memory is a valid start.
typedef struct {
	huffman_code dc[4], ac[4];
} huffman_cache;

// The entropy-coded data of a baseline JPEG, read one unit (MCU) at a time.
typedef struct {
	int blocks, unit_width, units_across, restart_interval;
	const huffman_code *dc[MAX_BLOCKS], *ac[MAX_BLOCKS];
	int component[MAX_BLOCKS];
	int unit_height, first_row, first_column, last_column; // the caller narrows these to the units that it wants

	const uint8_t *source, *source_end;
	uint8_t *unstuffed; // room for the file, and SCAN_PADDING
	const uint8_t *next, *end;
	uint64_t bits;
	int count, row, column, units_left, restarts, units_to_walk;
	unsigned last_dc[4];
} huffman_scan;

// Returns 0 for a file that is not a single baseline scan of all its components.
int shardctl_huffman_open(huffman_scan *scan, huffman_cache *cache, const uint8_t *data, size_t size, uint8_t *scratch);

// Decodes the next unit into zeroed blocks, or passes over it if it is not wanted. Returns 0 at anything irregular.
int shardctl_huffman_next(huffman_scan *scan, int16_t *const *blocks);
