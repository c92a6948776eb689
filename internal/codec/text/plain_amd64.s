//go:build !purego

#include "textflag.h"

DATA marks<>+0(SB)/8, $0x1f1f1f1f1f1f1f1f  // the last control character
DATA marks<>+8(SB)/8, $0x2222222222222222  // the quote
DATA marks<>+16(SB)/8, $0x5c5c5c5c5c5c5c5c // the backslash
GLOBL marks<>(SB), RODATA|NOPTR, $24

// SPECIAL sets a bit of mask for each byte of X0 that JSON escapes. It needs only SSE2, which every such processor has.
#define SPECIAL(mask) \
	MOVO X0, X1; MOVO X0, X2; \
	PMINUB X5, X1; PCMPEQB X0, X1; \
	PCMPEQB X6, X2; PCMPEQB X7, X0; \
	POR X1, X0; POR X2, X0; \
	PMOVMSKB X0, mask

#define SPREAD(offset, to) MOVQ marks<>+offset(SB), to; PUNPCKLQDQ to, to

// func copyPlain(room []byte, text string) int
TEXT ·copyPlain(SB), NOSPLIT, $0-48
	MOVQ    room_base+0(FP), DI
	MOVQ    text_base+24(FP), SI
	MOVQ    room_len+8(FP), CX
	CMPQ    CX, text_len+32(FP)
	CMOVQGT text_len+32(FP), CX // the bytes that are left
	XORQ    AX, AX
	SPREAD(0, X5)
	SPREAD(8, X6)
	SPREAD(16, X7)

blocks:
	CMPQ  CX, $32
	JLT   words
	MOVOU (SI)(AX*1), X0
	MOVOU X0, (DI)(AX*1)
	SPECIAL(BX)
	MOVOU 16(SI)(AX*1), X0
	MOVOU X0, 16(DI)(AX*1)
	SPECIAL(DX)
	SHLL  $16, DX
	ORL   DX, BX
	JNZ   found
	ADDQ  $32, AX
	SUBQ  $32, CX
	JMP   blocks

words:
	CMPQ CX, $8
	JLT  done
	MOVQ (SI)(AX*1), X0
	MOVQ X0, (DI)(AX*1)
	SPECIAL(BX)
	ANDL $0xff, BX
	JNZ  found
	ADDQ $8, AX
	SUBQ $8, CX
	JMP  words

found:
	BSFL BX, BX
	ADDQ BX, AX

done:
	MOVQ AX, ret+40(FP)
	RET
