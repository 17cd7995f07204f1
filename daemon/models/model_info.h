/* model_info.h: all that a checkpoint holds but the values of its weights. Immutable once open. */
#pragma once

#include "models/generation.h"
#include "models/tower.h"
#include "text/dialect.h"

struct profile {
    struct json_object *config;
    struct checkpoint *checkpoint;
    struct model *model;
    struct perception *perception;
    struct tokenizer *tokenizer;
    struct chat_template *template;
    struct generation generation;
    struct profile *packed; /* the one that this was unpacked from, which owns all but the checkpoint and the model */
};

/* How much to read. Each depth takes in those before it. */
enum profile_depth { PROFILE_CONFIG, PROFILE_TEXT, PROFILE_WHOLE };

/* Blocks. */
MUST_USE int profile_open(const struct fileset *files, enum profile_depth depth, struct profile **ret, struct err *err);

/* For a checkpoint that needs unpacking: does that, and gives the profile to load. It takes over `packed`, which stays
 * valid. Blocks. */
MUST_USE int profile_unpack(struct profile *packed, const struct fileset *files, struct unpacking *unpacking,
                            struct profile **ret, struct err *err);

void profile_free(struct profile *profile); /* accepts NULL */
DEFINE_AUTO(profile, profile_free);

/* Adds the tokens that end a reply, under the model's template or another. */
void profile_find_ends(const struct profile *profile, const struct chat_template *template, struct tokens *ends);
