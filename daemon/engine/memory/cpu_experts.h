/* cpu_experts.h: while decoding, the CPU computes the experts that are in the host cache but not on the GPU, and the
 * GPU meanwhile runs the rest. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/expert_stream.h"

/* An expert with more rows than the first, or in a batch larger than the second, is worth copying to the GPU. */
enum { CPU_EXPERT_MAX_ROWS = 8, CPU_EXPERTS_MAX_BATCH = 80 };

struct cpu_experts {
    struct account *account;  /* in RAM; NULL if misses are not computed on the CPU */
    struct allocation memory; /* scratch of cpu_experts_bytes() */

    /* The experts that cpu_experts_take() has left for cpu_experts_run(). */
    struct cpu_expert {
        int expert;
        struct host_copy *weights;
    } experts[MAX_EXPERTS];
    int count;
};

size_t cpu_experts_bytes(struct layer_range range);

/* Removes the experts that the CPU should compute from a stream that has just begun. If there are any, downloads their
 * input. */
void cpu_experts_take(struct cpu_experts *cpu_experts, struct expert_stream *stream, struct backend *device,
                      const struct experts_op *op);

/* Computes the experts that were taken, and uploads their results. `choices` is a host copy of the operation's. */
void cpu_experts_run(struct cpu_experts *cpu_experts, struct backend *device, const struct experts_op *op,
                     const struct choice *choices);
