// Runs the picture steps, with the arithmetic of internal/decode, whose comments explain it. scripts/cuda-kernel compiles
// this into steps.ptx, without fusing multiplications and additions, and the driver double includes it as C.

#include "task.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__
#define INLINE static __device__ __forceinline__
#define MEMORY_AT(address) ((unsigned char *)(address))
#endif

enum { ONE = 1 << 14 }; // as a weight

// A task at work, in one thread, which takes every stride-th item from first on.
typedef struct {
	task t;
	const unsigned char *in;
	unsigned char *out, *table;
	unsigned first, stride;
} job;

#define EACH(i, count) for (unsigned i = j->first; i < (unsigned)(count); i += j->stride)

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int most(int a, int b) { return a > b ? a : b; }
INLINE int within(int value, int last) { return least(most(value, 0), last); }

INLINE int padded_source(int padding, int place, int length) {
	if (place >= 0 && place < length) return place;
	if (padding == CONSTANT) return -1;
	if (padding == EDGE || length == 1) return within(place, length - 1);
	int period = padding == REFLECT ? 2 * length - 2 : 2 * length, shift = padding == SYMMETRIC;
	place = most(place, -shift - place) % period;
	return least(place, period - shift - place);
}

// Weights

// A filter's table has, for each output pixel: its first source pixel, their count, and room for a weight for each tap.
INLINE int *filter_of(const job *j, unsigned place) { return (int *)j->table + (wide)place * (2 + j->t.taps); }

INLINE double curve(int filter, double away, double stretch) {
	const double pi = 3.14159265358979323846, x = away * (1 / stretch);
	if (filter == BILINEAR) return stretch - away;
	if (filter == BICUBIC) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (x - 1) * (x - 2) * (x - 2);
	if (x < 1e-9) return 1;
	double third = sin(pi / 3 * x);
	return 3 * third * third * (3 - 4 * third * third) / (pi * pi * x * x);
}

INLINE void resize_weights(const job *j) {
	const task *t = &j->t;
	const double step = (double)t->length / t->scaled, stretch = step > 1 ? step : 1;
	const double support = (t->filter == BILINEAR ? 1 : t->filter == BICUBIC ? 2 : 3) * stretch;
	EACH(i, t->width) {
		int *f = filter_of(j, i), place = t->offset + (t->is_mirrored ? t->width - 1 - (int)i : (int)i);
		f[0] = place, f[1] = 1, f[2] = ONE;
		if (place < 0 || place >= t->scaled) {
			f[0] = f[1] = 0;
		} else if (t->filter == NEAREST) {
			double center = step / 2;
			for (int n = 0; n < place; n++) center += step;
			f[0] = least((int)center, t->length - 1);
		} else if (t->length != t->scaled) {
			double center = (place + 0.5) * step, total = 0, sum = 0;
			int from = most((int)(center - support + 0.5), 0), count = least(least((int)(center + support + 0.5), t->length) - from, t->taps);
			double distance = from + 0.5 - center;
			for (int n = 0; n < count; n++) total += curve(t->filter, fabs(distance + n), stretch);
			for (int n = 0, given = 0; n < count; n++) {
				sum += curve(t->filter, fabs(distance + n), stretch);
				f[2 + n] = (int)floor(sum * (ONE / total) + 0.5) - given;
				given += f[2 + n];
			}
			f[0] = from, f[1] = count;
		}
	}
}

INLINE double bell(int away, double sigma) { return exp(-0.5 * (away / sigma) * (away / sigma)); }

INLINE void blur_weights(const job *j) {
	const int radius = j->t.taps / 2, length = j->t.width;
	EACH(i, length) {
		int *f = filter_of(j, i);
		double total = 0, sum = 0;
		f[0] = most(0, (int)i - radius), f[1] = least(length, (int)i + radius + 1) - f[0];
		for (int n = -radius; n <= radius; n++) total += bell(n, j->t.amount), f[2 + radius + n] = 0;
		for (int n = -radius, given = 0; n <= radius; n++) {
			sum += bell(n, j->t.amount);
			int due = (int)floor(sum * (ONE / total) + 0.5);
			f[2 + padded_source(REFLECT, (int)i + n, length) - f[0]] += due - given;
			given = due;
		}
	}
}

// Tasks that make one picture from another

INLINE int filtered(const job *j, int x, int y, int c) {
	const task *t = &j->t;
	const int *f = filter_of(j, t->kind == FILTER_DOWN ? y : x), apart = t->kind == FILTER_DOWN ? t->in_stride : t->channels;
	const unsigned char *in = j->in + c + (t->kind == FILTER_DOWN ? f[0] * t->in_stride + x * t->channels : y * t->in_stride + f[0] * t->channels);
	int sum = ONE / 2;
	for (int n = 0, count = f[1]; n < count; n++) sum += f[2 + n] * in[n * apart];
	return sum >> 14;
}

INLINE int level_at(const job *j, int x, int y, int c) { return j->in[y * j->t.in_stride + x * j->t.channels + c]; }
INLINE int fill_of(const task *t, int c) { return c == 0 ? t->fill[0] : c == 1 ? t->fill[1] : t->fill[2]; }

INLINE int cropped(const job *j, int x, int y, int c) {
	x = padded_source(j->t.padding, (int)j->t.x + x, j->t.in_width), y = padded_source(j->t.padding, (int)j->t.y + y, j->t.in_height);
	return x < 0 || y < 0 ? fill_of(&j->t, c) : level_at(j, x, y, c);
}

INLINE int warped(const job *j, int x, int y, int c) {
	const task *t = &j->t;
	long long u = t->x + x * t->x_across + y * t->x_down, v = t->y + x * t->y_across + y * t->y_down;
	if ((wide)u >= (wide)t->width << 32 || (wide)v >= (wide)t->height << 32) return fill_of(t, c);
	if (t->filter == NEAREST) return level_at(j, (int)(u >> 32), (int)(v >> 32), c);
	const long long to_first_tap = (1ll << 23) - (3ll << 31);
	u = (u + to_first_tap) >> 24, v = (v + to_first_tap) >> 24;
	const short *across = (const short *)j->table + 4 * (u & 255), *down = (const short *)j->table + 4 * (v & 255);
	int sum = 0;
	for (int row = 0; row < 4; row++) {
		int level = 0, line = within((int)(v >> 8) + row, t->height - 1);
		for (int n = 0; n < 4; n++) level += across[n] * level_at(j, within((int)(u >> 8) + n, t->width - 1), line, c);
		sum += down[row] * (level >> 8);
	}
	return sum >> 20;
}

INLINE int blended(int base, int level, float factor) { return within((int)((float)base + factor * (float)(level - base)), 255); }

INLINE int sharpened(const job *j, int x, int y, int c) {
	int level = level_at(j, x, y, c), sum = 4 * level + 6;
	if (x == 0 || y == 0 || x == j->t.width - 1 || y == j->t.height - 1) return level;
	for (int n = 0; n < 9; n++) sum += level_at(j, x + n % 3 - 1, y + n / 3 - 1, c);
	return blended(sum / 13, level, (float)j->t.amount);
}

INLINE void make_picture(const job *j) {
	const task *t = &j->t;
	EACH(i, t->width * t->height * t->channels) {
		int pixel = t->channels == 1 ? i : i / 3, c = i - pixel * t->channels, y = pixel / t->width, x = pixel - y * t->width;
		int level = t->kind == CROP ? cropped(j, x, y, c) : t->kind == WARP ? warped(j, x, y, c) : t->kind == SHARPEN ? sharpened(j, x, y, c) : filtered(j, x, y, c);
		j->out[y * t->row_step + x * t->column_step + c] = (unsigned char)within(level, 255);
	}
}

// Tasks that work in place

INLINE int grey_of(const unsigned char *pixel, int channels) {
	return channels == 1 ? pixel[0] : (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + (1 << 15)) >> 16;
}

INLINE unsigned char lowered(int value, int fall, int share) { return (unsigned char)(value - (int)((float)(fall * within(share, 255)) * (1.0f / (255 * 255)) + 0.5f)); }

INLINE void turn_hue(unsigned char *pixel, int turn) {
	int r = pixel[0], g = pixel[1], b = pixel[2], value = most(most(r, g), b), chroma = value - least(least(r, g), b);
	if (chroma == 0) return;
	int sixths = r == value ? g - b + (g < b ? 6 * chroma : 0) : g == value ? 2 * chroma + b - r : 4 * chroma + r - g;
	int hue = 6 * ((sixths * 255 / (6 * chroma) + turn) & 255), fall = value * (chroma * 255 / value);
	pixel[0] = lowered(value, fall, least(hue - 255, 1275 - hue));
	pixel[1] = lowered(value, fall, most(255 - hue, hue - 765));
	pixel[2] = lowered(value, fall, most(765 - hue, hue - 1275));
}

INLINE void adjust(const job *j) {
	const task *t = &j->t;
	const int pixels = t->width * t->height, whole = (int)t->amount, threshold = (int)ceil(t->amount), turn = (int)(t->amount * 255);
	const int mean = t->kind == CONTRAST ? (int)((2 * *(const wide *)j->table + pixels) / (2 * (wide)pixels)) : 0;
	const float factor = (float)t->amount;
	wide greys = 0;
	EACH(i, pixels) {
		unsigned char *pixel = j->out + i * t->channels;
		int grey = grey_of(pixel, t->channels);
		greys += grey;
		if (t->kind == HUE && t->channels == 3) turn_hue(pixel, turn);
		if (t->kind == PERMUTE && t->channels == 3) {
			const int old = pixel[0] | pixel[1] << 8 | pixel[2] << 16;
			for (int c = 0; c < 3; c++) pixel[c] = old >> 8 * (whole >> 2 * c & 3);
		}
		for (int c = 0; c < t->channels; c++) {
			int level = pixel[c];
			switch (t->kind) {
			case BRIGHTNESS: case CONTRAST: pixel[c] = blended(mean, level, factor); break;
			case SATURATION: pixel[c] = blended(grey, level, factor); break;
			case POSTERIZE: pixel[c] = level & ~(255 >> whole); break;
			case SOLARIZE: pixel[c] = level >= threshold ? 255 - level : level; break;
			case SOLARIZE_ADD: pixel[c] = level < 128 ? level + whole : level; break;
			case COUNT_LEVELS: atomicAdd((int *)j->table + 256 * c + level, 1); break;
			case LOOK_UP: pixel[c] = ((const int *)j->table)[256 * c + level]; break;
			}
		}
	}
	if (t->kind == SUM_GREYS && greys) atomicAdd((wide *)j->table, greys);
}

// Replaces each channel's counts with what each level becomes.
INLINE void make_table(const job *j) {
	EACH(c, j->t.channels) {
		int *table = (int *)j->table + 256 * c, lowest = 0, highest = 255;
		while (lowest < 255 && !table[lowest]) lowest++;
		while (highest > lowest && !table[highest]) highest--;
		const int step = (j->t.width * j->t.height - table[highest]) / 255;
		const double scale = 255.0 / most(1, highest - lowest);
		for (int level = 0, below = step / 2; level < 256; level++) {
			int count = table[level];
			if (j->t.kind == STRETCH_TABLE) table[level] = lowest < highest ? within((int)(level * scale - lowest * scale), 255) : level;
			else table[level] = step ? least(below / step, 255) : level;
			below += count;
		}
	}
}

// Runs tasks that do not depend on each other, each on so many blocks.
KERNEL void run_tasks(const task *__restrict__ tasks, wide blocks_per_task) {
	const unsigned blocks = (unsigned)blocks_per_task;
	job j;
	j.t = tasks[blockIdx.x / blocks];
	j.first = blockIdx.x % blocks * blockDim.x + threadIdx.x, j.stride = blocks * blockDim.x;
	j.in = MEMORY_AT(j.t.in), j.out = MEMORY_AT(j.t.out), j.table = MEMORY_AT(j.t.table);
	switch (j.t.kind) {
	case RESIZE_WEIGHTS: resize_weights(&j); break;
	case BLUR_WEIGHTS: blur_weights(&j); break;
	case FILTER_DOWN: case FILTER_ACROSS: case CROP: case WARP: case SHARPEN: make_picture(&j); break;
	case STRETCH_TABLE: case EQUALIZE_TABLE: make_table(&j); break;
	default: adjust(&j);
	}
}
