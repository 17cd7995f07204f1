/* layer_range.h: the part of a model that is on one device. A model's stages are its embedding, each block, and its
 * head.
 */
#pragma once

#include "models/model.h"

struct portion {
    const struct model *model;
    int first, end; /* stages */
};

static inline int stage_count(const struct model *model)
{
    return model->block_count + 2;
}

/* All from that stage on, and all before it. */

static inline struct portion portion_from(const struct model *model, int stage)
{
    return (struct portion){ model, stage, stage_count(model) };
}

static inline struct portion portion_before(const struct model *model, int stage)
{
    return (struct portion){ model, 0, stage };
}

static inline bool portion_has(struct portion portion, int stage)
{
    return stage >= portion.first && stage < portion.end;
}

static inline bool portion_has_head(struct portion portion)
{
    return portion_has(portion, stage_count(portion.model) - 1);
}

/* Its blocks are from the first of these up to the second. */

static inline int portion_first_block(struct portion portion)
{
    return MIN(MAX(portion.first - 1, 0), portion.model->block_count);
}

static inline int portion_end_block(struct portion portion)
{
    return portion_first_block(portion_from(portion.model, portion.end));
}

// NOLINTBEGIN(bugprone-macro-parentheses): `block` is declared here
#define EACH_BLOCK(block, portion)                                                           \
    for (const struct block *block = (portion).model->blocks + portion_first_block(portion); \
         (block) < (portion).model->blocks + portion_end_block(portion); (block)++)
// NOLINTEND(bugprone-macro-parentheses)
