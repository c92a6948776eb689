// What we know of libjpeg-turbo, which is loaded at run time so that a build needs neither it nor its header.

#include <setjmp.h>

#include "turbo.h"

// The library's two structs, as far as they are the same in libjpeg.so.62 and libjpeg.so.8. The rest is room.
// Its compressor begins as its decompressor does, up to stored_colors, so the one struct serves for both.
typedef struct codec codec;

typedef struct {
	void (*on_error)(codec *);
	void (*on_message)(codec *, int level);
	void *unused_a;
	void (*format)(codec *, char *text);
	void *unused_b;
	int code, parameters[20];
	int unused_c;
	long unused_d;
	const char *const *messages;
	int last_message;
	void *room[16];
} error_handler;

struct codec {
	error_handler *errors;
	void *unused_a[3];
	int unused_b[2];
	void *unused_c;
	unsigned width, height;
	int components, stored_colors, output_colors;
	unsigned scale_numerator, scale_denominator;
	double unused_d;
	int unused_e[12];
	unsigned output_width, output_height;
	void *room[256];
};

typedef struct {
	int unused[20];
	const uint16_t *quantizers;
} component;

enum { COLORS_GREY = 1, COLORS_RGB = 2, COLORS_YCC = 3, COLORS_CMYK = 4 };

typedef struct {
	codec state; // first, so that a handler finds the rest
	error_handler errors;
	jmp_buf escape;
	char message[MESSAGE_BYTES];
	huffman_scan scan;
	int has_scan, units_decoded;
} session;

typedef struct {
	int version;
	size_t struct_size, compressor_size;
	error_handler *(*std_error)(error_handler *);
	void (*CreateDecompress)(codec *, int version, size_t size);
	void (*mem_src)(codec *, const uint8_t *, unsigned long);
	int (*read_header)(codec *, int);
	int (*start_decompress)(codec *);
	void (*crop_scanline)(codec *, unsigned *x, unsigned *width);
	unsigned (*skip_scanlines)(codec *, unsigned);
	unsigned (*read_scanlines)(codec *, uint8_t **, unsigned);
	void (*destroy)(codec *);
	void (*CreateCompress)(codec *, int version, size_t size);
	void (*mem_dest)(codec *, uint8_t **, unsigned long *);
	void (*set_defaults)(codec *);
	void (*set_quality)(codec *, int quality, int baseline);
	void (*start_compress)(codec *, int all_tables);
	unsigned (*write_scanlines)(codec *, const uint8_t **, unsigned);
	void (*finish_compress)(codec *);
	void *(*read_coefficients)(codec *);
	void (*copy_critical_parameters)(codec *from, codec *to);
	void (*write_coefficients)(codec *, void *coefficients);
} jpeg_library;

extern jpeg_library shardctl_libjpeg;
#define lib shardctl_libjpeg

// Makes the library's errors jump to the session's escape, with their message.
void shardctl_jpeg_prepare(session *s);

// Ends a session that has jumped, and returns 1.
int shardctl_jpeg_give_up(session *s, char *message);
