/* The SIMD kernels for AVX2 with FMA and F16C. */
#define VECTOR_AVX2
#include "kernels/cpu/simd/kernels.h"

const struct isa isa_avx2 = VECTOR_ISA("avx2", "avx2");
