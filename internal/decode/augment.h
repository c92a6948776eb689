#include <stddef.h>
#include <stdint.h>

// These are the methods of vectors that colors.go and warp.go call. Those that return a size have done that many bytes.

size_t shardctl_map_levels(uint8_t *pixels, size_t size, uint8_t keeps, int inverts_from, uint8_t adds_to_dark);
size_t shardctl_blend(uint8_t *pixels, size_t size, int base, float factor);
size_t shardctl_sum_greys(const uint8_t *pixels, size_t size, int64_t *sum);
size_t shardctl_saturate(uint8_t *pixels, size_t size, float factor);
size_t shardctl_turn_hue(uint8_t *pixels, size_t size, int turn);
size_t shardctl_sharpen(uint8_t *dst, const uint8_t *src, ptrdiff_t size, ptrdiff_t stride, int channels, float factor);

enum { PLACE_BITS = 32, FRACTION_BITS = 8, WARP_BORDER = 2, BETWEEN_BITS = 6 };

typedef struct {
	int64_t x, y, x_across, y_across, x_down, y_down;
} warp_path;

void shardctl_warp(uint8_t *dst, const uint8_t *bordered, int64_t width, int64_t height, int channels, const uint8_t *fill, warp_path path, const int16_t *weights);
