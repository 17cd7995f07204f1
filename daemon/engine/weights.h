/* weights.h: a model's weights on a device: the trunk in one allocation, and as many experts as there is room for. */
#pragma once

#include "engine/expert_table.h"
#include "engine/loader.h"

struct weights {
    const struct model *model;
    struct account *account;
    struct loader *loader;
    struct allocation trunk;
    struct devmem **places;       /* by weight_id */
    struct expert_table *tables;  /* by block */
    _Atomic uint64_t expert_room; /* the bytes of their slots */
};

/* The bytes that something can run in, and those that it can use. */
struct appetite {
    uint64_t least, most;
};

uint64_t weights_trunk_bytes(const struct model *model);
struct appetite weights_expert_bytes(const struct model *model);

/* Reads and packs the trunk, and the experts too if `expert_room` holds them all. The model and account are borrowed.
 */
MUST_USE int weights_load(const struct model *model, struct account *account, uint64_t expert_room,
                          struct load_watch *watch, struct weights **ret, struct err *err);
void weights_free(struct weights *weights); /* accepts NULL */
DEFINE_AUTO(weights, weights_free);

/* Shares out so many bytes of slots, in the same proportion to each block, as expert_table_resize() can. */
MUST_USE int weights_resize(struct weights *weights, uint64_t expert_room, struct err *err);

/* The description's parts, as the kernels take them. */
struct matrix weights_matrix(const struct weights *weights, struct linear linear);
struct norm weights_norm(const struct weights *weights, struct rms_norm norm);
