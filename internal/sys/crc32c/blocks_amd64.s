#include "textflag.h"

// FOLD moves a quarter of the block in sum onto the next block.
#define FOLD(sum, spare, offset) \
	VPCLMULQDQ $0x00, Z8, sum, spare \
	VPCLMULQDQ $0x11, Z8, sum, sum   \
	VPTERNLOGQ $0x96, offset(SI), spare, sum

// func fold(crc uint32, data []byte, factors *[2]uint64) uint32
TEXT ·fold(SB), NOSPLIT, $256-44
	MOVQ data_base+8(FP), SI
	MOVQ data_len+16(FP), CX
	MOVQ factors+32(FP), AX
	VBROADCASTI32X4 (AX), Z8
	MOVL crc+0(FP), AX
	VMOVD AX, X4
	VPXORQ (SI), Z4, Z0
	VMOVDQU64 64(SI), Z1
	VMOVDQU64 128(SI), Z2
	VMOVDQU64 192(SI), Z3

block:
	ADDQ $256, SI
	SUBQ $256, CX
	FOLD(Z0, Z4, 0)
	FOLD(Z1, Z5, 64)
	FOLD(Z2, Z6, 128)
	FOLD(Z3, Z7, 192)
	CMPQ CX, $256
	JA   block

	// One block is left, with the same checksum as all of them.
	VMOVDQU64 Z0, 0(SP)
	VMOVDQU64 Z1, 64(SP)
	VMOVDQU64 Z2, 128(SP)
	VMOVDQU64 Z3, 192(SP)
	VZEROUPPER
	XORL AX, AX
	XORL CX, CX

word:
	CRC32Q (SP)(CX*1), AX
	ADDQ   $8, CX
	CMPQ   CX, $256
	JB     word
	MOVL   AX, ret+40(FP)
	RET
