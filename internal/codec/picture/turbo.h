#include <stddef.h>
#include <stdint.h>

#include "huffman.h"

enum { MESSAGE_BYTES = 200 };

// A part of a picture, counted at its reduced size. Decoding may widen it to whole blocks.
typedef struct {
	unsigned channels, reduction, x, y, width, height;
	size_t stride;
	int units_decoded; // by huffman.c
	char error[MESSAGE_BYTES];
} jpeg_region;

// Returns the interface's version and the copyright line, which is all that the library tells of its release; or NULL.
const char *shardctl_jpeg_load(const char *library);

// Returns 0 on success. With a cache, and scratch of size + SCAN_PADDING bytes, huffman.c stands in for the library's
// own entropy decoder where it can, and with it jpeg_avx512.h for the later stages.
int shardctl_jpeg_decode(const uint8_t *data, size_t size, jpeg_region *region, uint8_t *rgb, size_t capacity, huffman_cache *cache, uint8_t *scratch);

// Both return 0 on success, and then the caller frees the file.
int shardctl_jpeg_encode(const uint8_t *pixels, jpeg_region *whole, int quality, uint8_t **file, unsigned long *size);
int shardctl_jpeg_add_restarts(const uint8_t *data, size_t data_size, unsigned interval, uint8_t **file, unsigned long *size, char *message);
