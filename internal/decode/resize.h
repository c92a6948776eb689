#include <stddef.h>
#include <stdint.h>

// See the type of the same name in resize.go.
typedef struct {
	int from, to, out, taps;
	const int32_t *first, *count;
	const int16_t *weights;
} filter;

void shardctl_resize(uint8_t *dst, const uint8_t *src, ptrdiff_t stride, filter x, filter y, uint8_t *row, uint8_t *scratch);
