/* The AVX-512 kernels with VNNI, which computes a dot product of four bytes in one instruction. */
#define VECTOR_AVX512
#define VECTOR_VNNI
#include "kernels/cpu/simd/kernels.h"

const struct isa isa_avx512_vnni = VECTOR_ISA("avx512-vnni", "avx512");
