/* The SIMD kernels for AVX-512 F, BW, DQ and VL. */
#define VECTOR_AVX512
#include "kernels/cpu/simd/kernels.h"

const struct isa isa_avx512 = VECTOR_ISA("avx512", "avx512");
