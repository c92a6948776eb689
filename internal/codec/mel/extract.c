//go:build cgo

// Eight frames are worked on at once, one in each lane of a vector. So the arithmetic is that of a single frame, and the
// compiler can use any processor's vectors.
#include "extract.h"

#include <math.h>
#include <stdlib.h>

#define LANES 8
#define INLINE static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef struct {
	floats re, im;
} pair; // a complex number

// These are macros since passing vectors to a function depends on the instruction set.
#define ADD(a, b) ((pair){(a).re + (b).re, (a).im + (b).im})
#define SUB(a, b) ((pair){(a).re - (b).re, (a).im - (b).im})
#define ADD_I(a, b) ((pair){(a).re - (b).im, (a).im + (b).re}) // a + ib
#define SUB_I(a, b) ((pair){(a).re + (b).im, (a).im - (b).re}) // a - ib
#define MIX(a, x, b, y) ((pair){(a).re * (x) + (b).re * (y), (a).im * (x) + (b).im * (y)})
#define TURN(a, by) ((pair){(a).re * (by)[0] - (a).im * (by)[1], (a).re * (by)[1] + (a).im * (by)[0]})
#define MAX(a, b) ((floats)((((a) > (b)) & (ints)(a)) | (~((a) > (b)) & (ints)(b))))

// pass is one pass of Stockham's transform: it splits each of stride interleaved sequences of length n into radix.
INLINE void pass(int radix, int n, int stride, const pair *src, pair *dst, const float *turns) {
	int m = n / radix, gap = m * stride;
	for (int p = 0; p < m; p++) {
		int angle = 4 * p * stride; // turns is for twice this transform's size, and has two numbers for each angle
		for (int q = 0; q < stride; q++) {
			const pair *x = src + q + stride * p;
			pair *y = dst + q + stride * radix * p;
#define PUT(k, value) do { pair v = value; y[k * stride] = TURN(v, turns + k * angle); } while (0)
			if (radix == 2) {
				y[0] = ADD(x[0], x[gap]);
				PUT(1, SUB(x[0], x[gap]));
			} else if (radix == 4) {
				pair a = ADD(x[0], x[2 * gap]), b = SUB(x[0], x[2 * gap]), c = ADD(x[gap], x[3 * gap]), d = SUB(x[gap], x[3 * gap]);
				y[0] = ADD(a, c);
				PUT(1, SUB_I(b, d));
				PUT(2, SUB(a, c));
				PUT(3, ADD_I(b, d));
			} else {
				const float cos1 = 0.309016994f, cos2 = -0.809016994f, sin1 = 0.951056516f, sin2 = 0.587785252f; // of fifths of a turn
				pair a = ADD(x[gap], x[4 * gap]), b = ADD(x[2 * gap], x[3 * gap]), c = SUB(x[gap], x[4 * gap]), d = SUB(x[2 * gap], x[3 * gap]);
				pair even1 = ADD(x[0], MIX(a, cos1, b, cos2)), odd1 = MIX(c, sin1, d, sin2);
				pair even2 = ADD(x[0], MIX(a, cos2, b, cos1)), odd2 = MIX(c, sin2, d, -sin1);
				y[0] = ADD(x[0], ADD(a, b));
				PUT(1, SUB_I(even1, odd1));
				PUT(2, SUB_I(even2, odd2));
				PUT(3, ADD_I(even2, odd2));
				PUT(4, ADD_I(even1, odd1));
			}
		}
	}
}

// power gives the squared magnitudes of the first half of a real frame's spectrum. It takes the even samples for real
// parts and the odd ones for imaginary parts, which halves the transform. The result lies in frame or in spare.
INLINE floats *power(int half, pair *frame, pair *spare, const float *turns) {
	for (int n = half, stride = 1; n > 1;) {
		int radix = n % 4 == 0 ? 4 : n % 2 == 0 ? 2 : 5;
		if (radix == 4) pass(4, n, stride, frame, spare, turns);
		else if (radix == 2) pass(2, n, stride, frame, spare, turns);
		else pass(5, n, stride, frame, spare, turns);
		pair *result = spare;
		spare = frame, frame = result, n /= radix, stride *= radix;
	}
	floats *powers = (floats *)spare;
	for (int k = 0; k <= half / 2; k++) {
		pair a = frame[k], b = frame[k ? half - k : 0];
		pair even = {a.re + b.re, a.im - b.im}, odd = {a.im + b.im, b.re - a.re};
		odd = TURN(odd, turns + 2 * k);
		pair low = ADD(even, odd), high = SUB(even, odd);
		powers[k] = (low.re * low.re + low.im * low.im) * 0.25f;
		powers[half - k] = (high.re * high.re + high.im * high.im) * 0.25f;
	}
	return powers;
}

// take_log splits a positive number into a power of two and a factor near 1, whose logarithm is a short series.
INLINE void take_log(floats *x) {
	const int32_t root_half = 0x3f3504f3;
	ints exponent = ((ints)*x - root_half) >> 23;
	floats factor = (floats)((ints)*x - exponent * (1 << 23)), z = (factor - 1) / (factor + 1), zz = z * z;
	*x = __builtin_convertvector(exponent, floats) * 0.693147181f + z * (2 + zz * (2.0f / 3 + zz * (2.0f / 5 + zz * (2.0f / 7))));
}

INLINE void extract(mel_recipe r, const float *window, const float *turns, const int32_t *filters, const float *weights, const float *samples, float *dst, int64_t frames, floats *frame) {
	const floats zero = {0}, floor = zero + r.floor;
	floats loudest = zero - INFINITY;
	for (int64_t first = 0; first < frames; first += LANES) {
		const float *in[LANES];
		float *out[LANES];
		for (int lane = 0; lane < LANES; lane++) { // spare lanes repeat the last frame
			int64_t number = first + lane < frames ? first + lane : frames - 1;
			in[lane] = samples + number * r.hop, out[lane] = dst + number * r.bins;
		}
		floats sum = zero;
		for (int i = 0; i < r.length; i++) {
			floats x = {in[0][i], in[1][i], in[2][i], in[3][i], in[4][i], in[5][i], in[6][i], in[7][i]};
			sum += x, frame[i] = x;
		}
		floats mean = r.preemphasis ? sum / (float)r.length : zero, before = frame[0] - mean;
		for (int i = 0; i < r.length; i++) {
			floats x = frame[i] - mean;
			frame[i] = (x - before * r.preemphasis) * window[i], before = x;
		}
		for (int i = r.length; i < r.size; i++) frame[i] = zero;
		const floats *powers = power(r.size / 2, (pair *)frame, (pair *)(frame + r.size), turns);
		const float *weight = weights;
		for (int bin = 0; bin < r.bins; bin++) {
			floats energy = zero;
			for (int k = filters[2 * bin], end = k + filters[2 * bin + 1]; k < end; k++) energy += powers[k] * *weight++;
			energy = MAX(energy, floor);
			take_log(&energy);
			loudest = MAX(loudest, energy);
			for (int lane = 0; lane < LANES; lane++) out[lane][bin] = energy[lane];
		}
	}
	if (!r.is_whisper) return;
	// Whisper takes logarithms to base 10, keeps the top 80 dB, and moves them to about -1 to 1.
	const float ln10 = 2.30258509f;
	float least = -INFINITY;
	for (int lane = 0; lane < LANES; lane++) least = loudest[lane] - 8 * ln10 > least ? loudest[lane] - 8 * ln10 : least;
	for (int64_t i = 0; i < frames * r.bins; i++) dst[i] = (dst[i] > least ? dst[i] : least) * (0.25f / ln10) + 1;
}

#ifdef __x86_64__
__attribute__((target("avx2,no-fma"))) // fused multiplies would give other bits than the plain version
#endif
static void extract_wide(mel_recipe r, const float *window, const float *turns, const int32_t *filters, const float *weights, const float *samples, float *dst, int64_t frames, floats *frame) {
	extract(r, window, turns, filters, weights, samples, dst, frames, frame);
}

bool mel_extract(mel_recipe r, const float *window, const float *turns, const int32_t *filters, const float *weights, const float *samples, float *dst, int64_t frames) {
	void *frame;
	if (posix_memalign(&frame, sizeof(floats), 2 * r.size * sizeof(floats))) return false;
	if (r.has_avx2) extract_wide(r, window, turns, filters, weights, samples, dst, frames, frame);
	else extract(r, window, turns, filters, weights, samples, dst, frames, frame);
	free(frame);
	return true;
}
