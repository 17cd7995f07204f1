/* The AVX-512 kernels, for the processors that can also multiply four bytes at a time. */
#define VECTOR_AVX512
#define VECTOR_VNNI
#include "kernels/cpu/simd/kernels.h"

const struct isa isa_avx512_vnni = VECTOR_ISA("avx512-vnni", "avx512");
