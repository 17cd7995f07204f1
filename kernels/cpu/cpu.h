/* cpu.h: the CPU backend. */
#pragma once

#include "kernels/backend.h"

/* The instruction sets that this processor has kernels for, best first. Both return NULL past the end. The name is
 * unique, such as "avx512-vnni". The family, such as "avx512", is what --cpu-kernels takes and `info` shows. */
const char *cpu_isa_name(int index);
const char *cpu_isa_family(int index);

/* NULL if no usable instruction set has that name, or the threads cannot be started. */
struct backend *cpu_open(const char *isa, int threads);

/* The physical cores that this process may use. */
int cpu_core_count(void);

/* For estimates: a backend that has only page_bytes() and scan_bytes(), which answer for the SIMD kernels. */
extern const struct backend cpu_tuned_sizes;
