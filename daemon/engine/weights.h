/* weights.h: a model's weights on a device: the trunk in one allocation, and experts found through a table. */
#pragma once

#include "engine/slab.h"
#include "engine/transfer.h"

/* The experts of one block. */
struct expert_table {
    struct mlp shape;
    struct slabs slabs;
    struct piece **pieces;    /* by expert */
    struct devmem *addresses; /* the same, for the kernels */
};

struct weights {
    const struct model *model;
    struct account *account;
    struct allocation trunk;
    struct devmem **places;      /* by weight_id */
    struct expert_table *tables; /* by block; filled in for mixtures */
};

/* The memory that weights_load() will take. */
uint64_t weights_bytes(const struct model *model);

/* Reads and packs every weight, on threads of its own. The model and account are borrowed. */
MUST_USE int weights_load(const struct model *model, struct account *account, struct load_watch *watch,
                          struct weights **ret, struct err *err);
void weights_free(struct weights *weights); /* accepts NULL */
DEFINE_AUTO(weights, weights_free);

/* The description's parts, as the kernels take them. */
struct matrix weights_matrix(const struct weights *weights, struct linear linear);
struct norm weights_norm(const struct weights *weights, struct rms_norm norm);
