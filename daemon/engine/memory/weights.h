/* weights.h: a model's weights on a device: the trunk in one allocation, and as many experts as there is room for. */
#pragma once

#include "engine/layer_range.h"
#include "engine/memory/expert_cache.h"

struct weights {
    struct layer_range range;
    struct account *account;
    struct offloaded_model *offloaded; /* NULL on the host */
    struct loader *loader;
    struct allocation trunk;
    struct devmem **places;             /* by weight_id; NULL for another portion's */
    struct expert_cache *expert_caches; /* by block */
    _Atomic uint64_t expert_capacity;   /* the bytes of their slots */
    struct initial_load *initial_load;  /* until they are all there */
};

/* The bytes that something can run in, and those that it can use. */
struct mem_range {
    uint64_t min, max;
};

uint64_t weights_trunk_bytes(struct layer_range range);
struct mem_range weights_expert_bytes(struct layer_range range);

/* The places that a shelf needs for this model. */
size_t weights_offload_slots(const struct model *model);

/* Takes their memory, and starts to bring the trunk, and the experts too if `expert_capacity` holds them all: from the
 * shelf, which may be NULL, or else from their files. The model, the account and the shelf are borrowed. */
MUST_USE int weights_begin(struct layer_range range, struct account *account, struct offloaded_model *offloaded,
                           uint64_t expert_capacity, struct load_progress *progress, struct weights **ret,
                           struct err *err);

/* 1 once they have come, or 0 after so many milliseconds, of which a negative number is for ever. Until then, and after
 * a failure, they can only be freed. */
MUST_USE int weights_await(struct weights *weights, int ms, struct err *err);

/* Copies to the shelf all that it has room for, the trunk first. Blocks. */
void weights_offload(struct weights *weights, struct load_progress *progress);

void weights_free(struct weights *weights); /* accepts NULL */
DEFINE_AUTO(weights, weights_free);

/* Shares out so many bytes of slots, in the same proportion to each block, as expert_cache_resize() can. The experts
 * that go are stowed. */
MUST_USE int weights_resize(struct weights *weights, uint64_t expert_capacity, struct err *err);

/* The description's parts, as the kernels take them. */
struct matrix weights_matrix(const struct weights *weights, struct linear linear);
struct norm weights_norm(const struct weights *weights, struct rms_norm norm);
struct mlp weights_mlp(const struct weights *weights, const struct dense *dense);
struct attend_op weights_attend_op(const struct weights *weights, const struct attention *attention); /* with no rows */
