// What the kernel and the host's vector code have in common with pictures.go and erase.go.

enum { AS_UINT8, AS_FLOAT32, AS_FLOAT16, AS_BFLOAT16 };

typedef struct {
	float mean, deviation;
} scale;

// What a row of the result is made from: a row of the input, or -1 for black.
typedef struct {
	int source, is_flipped;
} row_origin;

typedef struct {
	int x, y, width, height;
	float value[3];
	unsigned noise_seed;
	unsigned char is_one_color;
} erasure;
