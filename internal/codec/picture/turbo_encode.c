//go:build cgo

// Writing JPEG with libjpeg-turbo.

#include "libjpeg.h"

int shardctl_jpeg_encode(const uint8_t *pixels, jpeg_region *whole, int quality, uint8_t **file, unsigned long *size) {
	session s;
	shardctl_jpeg_prepare(&s);
	if (setjmp(s.escape))
		return shardctl_jpeg_give_up(&s, whole->error);
	lib.CreateCompress(&s.state, lib.version, lib.compressor_size);
	lib.mem_dest(&s.state, file, size);
	s.state.width = whole->width, s.state.height = whole->height;
	s.state.components = (int)whole->channels, s.state.stored_colors = whole->channels == 1 ? COLORS_GREY : COLORS_RGB;
	lib.set_defaults(&s.state);
	lib.set_quality(&s.state, quality, 1);
	lib.start_compress(&s.state, 1);
	for (size_t y = 0; y < whole->height; y++) {
		const uint8_t *row = pixels + y * whole->width * whole->channels;
		lib.write_scanlines(&s.state, &row, 1);
	}
	lib.finish_compress(&s.state);
	lib.destroy(&s.state);
	return 0;
}

// Two settings have no function to set them, and lie further on in the compressor of libjpeg.so.8.
#define COMPRESSOR(extra_sizes, extra_scales, extra_flags) \
	struct { \
		void *unused_a[4]; \
		int unused_b[2]; \
		void *unused_c; \
		int unused_d[4]; \
		double unused_e; \
		int unused_f[3 + extra_sizes]; \
		void *unused_g[13]; \
		int unused_h[13 + extra_scales]; \
		void *unused_i; \
		int unused_j[2], optimizes_codes, unused_k[3 + extra_flags]; \
		unsigned restart_interval; \
	}

static void ask_for_restarts(codec *state, unsigned interval) {
	if (lib.version == 62) {
		COMPRESSOR(0, 0, 0) *settings = (void *)state;
		settings->optimizes_codes = 1, settings->restart_interval = interval;
	} else {
		COMPRESSOR(4, 4, 1) *settings = (void *)state;
		settings->optimizes_codes = 1, settings->restart_interval = interval;
	}
}

int shardctl_jpeg_add_restarts(const uint8_t *data, size_t data_size, unsigned interval, uint8_t **file, unsigned long *size, char *message) {
	session in, out;
	shardctl_jpeg_prepare(&in), shardctl_jpeg_prepare(&out);
	if (setjmp(in.escape))
		return lib.destroy(&out.state), shardctl_jpeg_give_up(&in, message);
	if (setjmp(out.escape))
		return lib.destroy(&in.state), shardctl_jpeg_give_up(&out, message);
	lib.CreateDecompress(&in.state, lib.version, lib.struct_size);
	lib.CreateCompress(&out.state, lib.version, lib.compressor_size);
	lib.mem_src(&in.state, data, data_size);
	lib.read_header(&in.state, 1);
	void *coefficients = lib.read_coefficients(&in.state);
	lib.copy_critical_parameters(&in.state, &out.state);
	ask_for_restarts(&out.state, interval);
	lib.mem_dest(&out.state, file, size);
	lib.write_coefficients(&out.state, coefficients);
	lib.finish_compress(&out.state);
	lib.destroy(&out.state), lib.destroy(&in.state);
	return 0;
}
