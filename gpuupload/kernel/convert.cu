// Flips, normalizes, erases and converts a batch of pictures. scripts/cuda-kernel compiles this into convert.ptx, and the
// driver double includes it as C.

#include "../element.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__
#define INLINE static __device__ __forceinline__

INLINE unsigned short half_bits(float value) {
	unsigned short bits;
	asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
	return bits;
}
#endif

// gorgonia.org/cu passes eight bytes for each argument.
typedef unsigned long long wide;

INLINE void store(void *dst, wide at, float value, unsigned element) {
	unsigned bits = __float_as_uint(value);
	if (element == AS_UINT8) ((unsigned char *)dst)[at] = (unsigned char)(value < 0 ? 0 : value > 255 ? 255 : value);
	else if (element == AS_FLOAT32) ((float *)dst)[at] = value;
	else if (element == AS_FLOAT16) ((unsigned short *)dst)[at] = half_bits(value);
	else ((unsigned short *)dst)[at] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16; // only sm_80 and later have an instruction
}

// erase.go explains these steps.
INLINE float noise(unsigned seed, unsigned place, unsigned element) {
	const wide alternate = 0x00ff00ff00ff00ff;
	wide z = ((wide)seed << 32 | place) * 0x9e3779b97f4a7c15;
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	z ^= z >> 31;
	if (element == AS_UINT8) return (unsigned)(z >> 56);
	long long sum = (long long)(((z & alternate) + (z >> 8 & alternate)) * 0x0001000100010001 >> 48) - 1020;
	return (float)(sum * (sum * sum + 6859330)) * 6.8497e-10f;
}

// box is the last erasure that covers the pixel, if any does.
INLINE float value_of(const unsigned char *pixel, unsigned channel, scale s, const erasure *box, unsigned place, unsigned element) {
	if (box && box->noise_seed) return noise(box->noise_seed, (box->is_one_color ? 0 : place) + channel, element);
	if (box) return box->value[channel];
	unsigned char level = pixel ? pixel[channel] : 0;
	return element == AS_UINT8 ? level : __fdiv_rn(__fsub_rn(__fdiv_rn(level, 255), s.mean), s.deviation);
}

// A block takes one line of one picture, and its neighbouring threads take neighbouring pixels.
KERNEL void convert(void *__restrict__ dst, const unsigned char *__restrict__ src, const row_origin *__restrict__ origins,
                    const erasure *__restrict__ erasures, wide height, wide width, wide channels, wide element, wide channels_first,
                    wide erasures_per_row, scale first, scale second, scale third) {
	unsigned row = blockIdx.x / (unsigned)height, y = blockIdx.x % (unsigned)height;
	wide pixel_step = channels_first ? 1 : channels, channel_step = channels_first ? height * width : 1;
	const row_origin origin = origins[row];
	const unsigned char *line = src + ((origin.source < 0 ? 0 : origin.source) * height + y) * width * channels;
	for (unsigned x = threadIdx.x; x < width; x += blockDim.x) {
		const unsigned char *pixel = origin.source < 0 ? 0 : line + (origin.is_flipped ? width - 1 - x : x) * channels;
		const erasure *box = 0;
		for (const erasure *e = erasures + row * erasures_per_row; e < erasures + (row + 1) * erasures_per_row; e++)
			if (x - e->x < (unsigned)e->width && y - e->y < (unsigned)e->height) box = e;
		unsigned place = (y * width + x) * channels;
		wide at = row * height * width * channels + (y * width + x) * pixel_step;
		store(dst, at, value_of(pixel, 0, first, box, place, element), element);
		if (channels == 3) {
			store(dst, at + channel_step, value_of(pixel, 1, second, box, place, element), element);
			store(dst, at + 2 * channel_step, value_of(pixel, 2, third, box, place, element), element);
		}
	}
}
