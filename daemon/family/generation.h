/* generation.h: how a checkpoint's publisher asks for it to be sampled, and where its replies end. */
#pragma once

#include "base/fileset.h"

enum { MAX_END_TOKENS = 32 };

struct generation {
    double temperature, top_k, top_p, min_p, repetition_penalty; /* NaN where the checkpoint does not say */
    int32_t end_tokens[MAX_END_TOKENS];
    int end_count;
    bool ends_listed;     /* they are those of generation_config.json, and not of the config */
    char end_marker[128]; /* the tokenizer's eos_token, or empty */
};

/* Reads generation_config.json and tokenizer_config.json, where there are such files. */
MUST_USE int generation_read(const struct fileset *files, struct json_object *config, struct generation *ret,
                             struct err *err);
