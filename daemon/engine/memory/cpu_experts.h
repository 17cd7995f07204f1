/* cpu_experts.h: the host computes a reply's experts that are in RAM and not on the GPU, while that runs the rest. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/expert_stream.h"

/* An expert with more rows, or a batch, is worth copying for. */
enum { ASSIST_EXPERT_ROWS = 8, ASSIST_BATCH_ROWS = 80 };

struct assistant {
    struct account *account;  /* the host's; NULL if it does not assist */
    struct allocation memory; /* of assist_bytes() */

    /* From assist_take() to assist_run(). */
    struct assisted {
        int expert;
        struct stashed *weights;
    } experts[MAX_EXPERTS];
    int count;
};

size_t assist_bytes(struct portion portion);

/* Takes what it can off rounds that have just begun, and if there is any, fetches the experts' input. */
void assist_take(struct assistant *assistant, struct rounds *rounds, struct backend *device,
                 const struct experts_op *op);

/* Computes those and uploads their results. `choices` are the operation's, on the host. */
void assist_run(struct assistant *assistant, struct backend *device, const struct experts_op *op,
                const struct choice *choices);
