/* model_info.h: all that a checkpoint holds except the values of its weights. Immutable once open. */
#pragma once

#include "models/generation.h"
#include "models/tower.h"
#include "text/chat/format.h"

struct model_info {
    struct json_object *config;
    struct checkpoint *checkpoint;
    struct model *model;
    struct multimodal *multimodal;
    struct tokenizer *tokenizer;
    struct chat_template *template;
    struct generation generation;
    struct model_info
        *packed; /* NULL, or the info from before unpacking, which owns all but the checkpoint and the model */
};

/* How much to read. Each depth includes those before it. */
enum model_info_depth { MODEL_INFO_CONFIG, MODEL_INFO_TEXT, MODEL_INFO_WHOLE };

/* Reads from the disk, so call it on a worker. */
MUST_USE int model_info_open(const struct fileset *files, enum model_info_depth depth, struct model_info **ret,
                             struct err *err);

/* Unpacks zarr arrays on a worker, and returns the info to load from. That takes over `packed`, which stays valid. */
MUST_USE int model_info_unpack(struct model_info *packed, const struct fileset *files, struct unpacking *unpacking,
                               struct model_info **ret, struct err *err);

void model_info_free(struct model_info *info); /* accepts NULL */
DEFINE_AUTO(model_info, model_info_free);

/* Adds the tokens that end a reply, under the model's template or another. */
void model_info_find_ends(const struct model_info *info, const struct chat_template *template, struct tokens *ends);
