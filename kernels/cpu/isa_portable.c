/* The SIMD kernels in portable C. They use AVX-512's tile shapes, so that any machine can test those shapes. */
#include "kernels/cpu/simd/kernels.h"

const struct isa isa_portable = VECTOR_ISA("portable", "portable");
