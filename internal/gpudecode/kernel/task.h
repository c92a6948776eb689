// What the kernel has in common with task.go, which describes it.

// gorgonia.org/cu passes eight bytes for each argument.
typedef unsigned long long wide;

enum {
	RESIZE_WEIGHTS, BLUR_WEIGHTS, FILTER_DOWN, FILTER_ACROSS, CROP, WARP, SHARPEN,
	BRIGHTNESS, SUM_GREYS, CONTRAST, SATURATION, HUE, POSTERIZE, SOLARIZE, SOLARIZE_ADD, COUNT_LEVELS, STRETCH_TABLE, EQUALIZE_TABLE, LOOK_UP, PERMUTE,
};

// As in package steps.
enum { BILINEAR, NEAREST, BICUBIC, LANCZOS };
enum { CONSTANT, EDGE, REFLECT, SYMMETRIC };

typedef struct {
	wide in, out, table;
	long long x, y, x_across, y_across, x_down, y_down;
	double amount;
	int kind, channels, width, height, column_step, row_step;
	int in_width, in_height, in_stride;
	int filter, taps, length, scaled, offset, is_mirrored, padding;
	unsigned char fill[4];
} task;
