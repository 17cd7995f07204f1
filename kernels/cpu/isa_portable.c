/* The tuned kernels in portable C. They have AVX-512's shapes, so a machine without it can test those. */
#include "kernels/cpu/simd/kernels.h"

const struct tier tier_portable = VECTOR_TIER("portable");
