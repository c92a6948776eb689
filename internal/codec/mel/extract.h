#include <stdbool.h>
#include <stdint.h>

// mel_recipe has the numbers of an Extractor.
typedef struct {
	int length, hop, size, bins;
	float preemphasis, floor;
	bool is_whisper, has_avx2;
} mel_recipe;

// It returns false if there is no memory.
bool mel_extract(mel_recipe r, const float *window, const float *turns, const int32_t *filters, const float *weights, const float *samples, float *dst, int64_t frames);
