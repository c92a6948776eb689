#pragma once

#include <stdint.h>

#ifdef __x86_64__

// The functions here need this, and give the very bytes that libjpeg-turbo does.
static inline int has_avx512(void) { return __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vnni"); }

// Copies coded data without the zero that follows each 0xff, until shortly before a marker or the end. It moves both
// pointers on, and may write 64 bytes past where it leaves out.
void shardctl_unstuff(uint8_t **out, const uint8_t **at, const uint8_t *end);

// Turns a block's quantized coefficients into 8 levels in each of 8 rows, from that column on. Returns 0, having written
// nothing, for coefficients so far beyond any picture's that the library's sums would overflow.
int shardctl_inverse_dct(const int16_t *coefficients, const uint16_t *quantizers, uint8_t *const *rows, unsigned column);

void shardctl_ycc_to_rgb(uint8_t *rgb, const uint8_t *y, const uint8_t *cb, const uint8_t *cr, int width);

#endif
