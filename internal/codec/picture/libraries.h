#include <stddef.h>
#include <stdint.h>

// Each load returns the library's version, or NULL where it or one of its functions is missing. The others return 0
// on failure.

int shardctl_png_unfilter(uint8_t *rows, size_t stride, size_t height, int samples);

const char *shardctl_webp_load(const char *library);
int shardctl_webp_decode(const uint8_t *data, size_t size, int width, int height, uint8_t *dst, size_t capacity, int stride, int samples);

enum { TIFF_MESSAGE_BYTES = 1024 };
const char *shardctl_tiff_load(const char *library);
int shardctl_tiff_decode(const uint8_t *data, size_t size, uint32_t width, uint32_t height, int orientation, uint8_t *rgba, char *message);
