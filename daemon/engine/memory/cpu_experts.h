/* cpu_experts.h: the CPU computes experts that are in the host cache but not on the GPU, while the GPU runs those that
 * it has and the loader copies the rest. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/expert_stream.h"

/* How fast a missed expert in RAM can be served. Unless `computed` is above `copied`, every miss is copied. */
struct miss_rates {
    double computed; /* bytes of weights a second, by the CPU for one row */
    double copied;   /* bytes a second, to the GPU */
    double macs;     /* multiply-adds a second, by the CPU for many rows */
};

/* An expert with more rows than this is always copied. */
enum { CPU_EXPERT_MAX_ROWS = 64 };

/* The experts of one block that a pass has left to the CPU. Zero it to start. */
struct cpu_expert_list {
    struct cpu_expert {
        struct needed_expert needed;
        struct host_copy *weights; /* held until the expert has run */
    } experts[MAX_EXPERTS];
    int count;
};

/* What an engine's passes share. */
struct cpu_experts {
    struct account *account;  /* in RAM; NULL if misses are not computed on the CPU */
    struct allocation memory; /* scratch of cpu_experts_bytes() */
    struct miss_rates rates;
    const struct cpu_expert_list *input_of; /* the list whose input rows are in the scratch */
};

size_t cpu_experts_bytes(struct layer_range range);

/* Divides the misses of a stream that has just begun so that the CPU and the copies end soonest, and moves the CPU's
 * share to the empty `list`. If there is any, downloads its input. */
void cpu_experts_take(struct cpu_experts *cpu_experts, struct cpu_expert_list *list, struct expert_stream *stream,
                      const struct experts_op *op);

/* Computes some of the listed experts, removes them, and uploads their results. `choices` is a host copy of the
 * operation's. Other passes may run before the next call. */
void cpu_experts_run(struct cpu_experts *cpu_experts, struct cpu_expert_list *list, const struct expert_stream *stream,
                     const struct experts_op *op, const struct choice *choices);

/* Empties the list without computing it. */
void cpu_expert_list_clear(struct cpu_expert_list *list);
