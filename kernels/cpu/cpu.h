/* cpu.h: the CPU backend. */
#pragma once

#include "kernels/backend.h"

/* The names of the tiers of kernels that this processor can run, best first, and then NULL. */
const char *cpu_isa_name(int index);

/* NULL if that tier is not among them, or the threads cannot be started. */
struct backend *cpu_open(const char *isa, int threads);

/* The physical cores that this process may use. */
int cpu_core_count(void);

/* For estimates: a backend that can only give the sizes of the tuned tiers' pages and states. */
extern const struct backend cpu_tuned_sizes;
