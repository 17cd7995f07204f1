/* weights.h: a model's weights on a device. The trunk, which is everything but the experts, is one allocation. The
 * experts are in a cache for each block. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/expert_cache.h"

struct weights {
    struct layer_range range;
    struct account *account;
    struct offloaded_model *offloaded; /* NULL unless the weights are on a GPU */
    struct loader *loader;
    struct allocation trunk;
    struct devmem **places;             /* by weight_id; NULL for a weight outside the range */
    struct expert_cache *expert_caches; /* by block */
    _Atomic uint64_t expert_capacity;   /* the bytes of all the caches' slots */
    struct initial_load *initial_load;  /* NULL once weights_await() has seen it end */
};

/* The least memory that something can run in, and the most that it can use. */
struct mem_range {
    uint64_t min, max;
};

uint64_t weights_trunk_bytes(struct layer_range range);
struct mem_range weights_expert_bytes(struct layer_range range);

/* The number of places that this model needs in the host cache. */
size_t weights_offload_slots(const struct model *model);

/* Allocates the weights and starts to load the trunk, and the experts too if `expert_capacity` holds them all. They
 * come from `offloaded`, which may be NULL, or else from the checkpoint. Every pointer is borrowed. */
MUST_USE int weights_begin(struct layer_range range, struct account *account, struct offloaded_model *offloaded,
                           uint64_t expert_capacity, struct load_progress *progress, struct weights **ret,
                           struct err *err);

/* Waits up to `ms` for the load, or for ever if that is negative. Returns 1 once it has ended, and 0 before. Until
 * then, and after a failure, the weights can only be freed. */
MUST_USE int weights_await(struct weights *weights, int ms, struct err *err);

/* Copies as much as fits to the host cache, the trunk first. Blocks. */
void weights_offload(struct weights *weights, struct load_progress *progress);

void weights_free(struct weights *weights); /* accepts NULL */
DEFINE_AUTO(weights, weights_free);

/* Divides `expert_capacity` among the blocks in proportion, as far as expert_cache_resize() can. On a GPU, evicted
 * experts are offloaded to the host cache. */
MUST_USE int weights_resize(struct weights *weights, uint64_t expert_capacity, struct err *err);

/* These turn parts of the model's description into the kernels' operands. */
struct matrix weights_matrix(const struct weights *weights, struct linear linear);
struct norm weights_norm(const struct weights *weights, struct rms_norm norm);
struct mlp_weights weights_mlp(const struct weights *weights, const struct mlp *mlp);
struct attend_op weights_attend_op(const struct weights *weights,
                                   const struct attention *attention); /* the caller sets the rows and spans */
