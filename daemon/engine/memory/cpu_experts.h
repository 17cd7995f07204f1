/* cpu_experts.h: the host computes a reply's experts that are in RAM and not on the GPU, while that runs the rest. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/expert_stream.h"

/* An expert with more rows, or a batch, is worth copying for. */
enum { CPU_EXPERT_MAX_ROWS = 8, CPU_EXPERTS_MAX_BATCH = 80 };

struct cpu_experts {
    struct account *account;  /* the host's; NULL if it does not assist */
    struct allocation memory; /* of cpu_experts_bytes() */

    /* From cpu_experts_take() to cpu_experts_run(). */
    struct cpu_expert {
        int expert;
        struct host_copy *weights;
    } experts[MAX_EXPERTS];
    int count;
};

size_t cpu_experts_bytes(struct layer_range range);

/* Takes what it can off rounds that have just begun, and if there is any, fetches the experts' input. */
void cpu_experts_take(struct cpu_experts *cpu_experts, struct expert_stream *stream, struct backend *device,
                      const struct experts_op *op);

/* Computes those and uploads their results. `choices` are the operation's, on the host. */
void cpu_experts_run(struct cpu_experts *cpu_experts, struct backend *device, const struct experts_op *op,
                     const struct choice *choices);
