/* generation.h: how a checkpoint's publisher asks for it to be sampled, and where its replies end. */
#pragma once

#include "base/fileset.h"
#include "proto/util/mem.h"

enum { MAX_END_TOKENS = 32 };

/* What a family's publisher advises outside its checkpoints. Zero stands for no advice. */
struct sampling_advice {
    double temperature, top_p;
};

struct generation {
    double temperature, top_k, top_p, min_p;                        /* NaN where the publisher does not say */
    double repetition_penalty, presence_penalty, frequency_penalty; /* NaN where the publisher does not say */
    int repetition_window; /* the last tokens that repetition_penalty applies to; 0 for all */
    int32_t *suppressed;   /* tokens that are never sampled */
    size_t suppressed_count;
    struct str *stops;
    size_t stop_count;

    int32_t end_tokens[MAX_END_TOKENS];
    int end_count;
    bool ends_listed;     /* `end_tokens` came from generation_config.json, and not from config.json */
    char end_marker[128]; /* the tokenizer's eos_token, or empty */
    struct arena arena;
};

/* Reads generation_config.json and tokenizer_config.json, where there are such files, into a zeroed struct. That needs
 * generation_done() even after a failure. */
MUST_USE int generation_read(const struct fileset *files, struct json_object *config, struct sampling_advice advice,
                             struct generation *generation, struct err *err);
void generation_done(struct generation *generation);
