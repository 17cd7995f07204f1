/* layer_range.h: the part of a model that is on one device. A model's stages are its embedding, each block, and its
 * head.
 */
#pragma once

#include "models/model.h"

struct layer_range {
    const struct model *model;
    int first, end; /* stages */
};

static inline int stage_count(const struct model *model)
{
    return model->block_count + 2;
}

/* All from that stage on, and all before it. */

static inline struct layer_range layer_range_from(const struct model *model, int stage)
{
    return (struct layer_range){ model, stage, stage_count(model) };
}

static inline struct layer_range layer_range_before(const struct model *model, int stage)
{
    return (struct layer_range){ model, 0, stage };
}

static inline bool layer_range_has(struct layer_range range, int stage)
{
    return stage >= range.first && stage < range.end;
}

static inline bool layer_range_has_head(struct layer_range range)
{
    return layer_range_has(range, stage_count(range.model) - 1);
}

/* Its blocks are from the first of these up to the second. */

static inline int layer_range_first_block(struct layer_range range)
{
    return MIN(MAX(range.first - 1, 0), range.model->block_count);
}

static inline int layer_range_end_block(struct layer_range range)
{
    return layer_range_first_block(layer_range_from(range.model, range.end));
}

// NOLINTBEGIN(bugprone-macro-parentheses): `block` is declared here
#define EACH_BLOCK(block, range)                                                             \
    for (const struct block *block = (range).model->blocks + layer_range_first_block(range); \
         (block) < (range).model->blocks + layer_range_end_block(range); (block)++)
// NOLINTEND(bugprone-macro-parentheses)
