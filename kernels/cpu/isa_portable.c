/* The tuned kernels in portable C. They have AVX-512's shapes, so a machine without it can test those. */
#include "kernels/cpu/simd/kernels.h"

const struct isa isa_portable = VECTOR_ISA("portable", "portable");
