/* meter.h: counts what the engine asks of a GPU and of the CPU beside it, and what the CUDA backend makes of that. */
#pragma once

#include "kernels/cuda/runtime/queue.h"

/* Totals since meter_attach(). */
struct reading {
    double launches;
    double waits;      /* the host waited for all the work that it had queued, and so left the card idle */
    double link_bytes; /* over PCIe, in either direction */
    double gpu_bytes;  /* the matrices, keys, values and states that each device reads. Valid for batches of one row */
    double cpu_bytes;
};

/* Changes both backends' tables. From then on, copies of weights are counted and not made. */
void meter_attach(struct backend *gpu, struct backend *cpu);

struct reading meter_read(void);
struct reading meter_since(struct reading before);

/* The arguments are valid until the next launch. */
struct launch meter_last_launch(const void **ret_arguments);
