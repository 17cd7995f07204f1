/* engine.h: a model that is ready to run, the sequences that it runs, and the forward pass over them.
 * An engine and its sequences belong to one thread at a time. */
#pragma once

#include "engine/weights.h"

struct engine;

/* The memory that engine_load() will take. Sequences take more as they grow. */
uint64_t engine_bytes(const struct model *model);

/* Blocks while it reads the weights. The model and the account are borrowed. */
MUST_USE int engine_load(const struct model *model, struct account *account, struct load_watch *watch,
                         struct engine **ret, struct err *err);
void engine_free(struct engine *engine); /* after its sequences; accepts NULL */
DEFINE_AUTO(engine, engine_free);

/* How often a row has found the expert that it chose in memory. Any thread may ask. */
uint64_t engine_expert_hits(const struct engine *engine);

/* The tokens that have been through the model, and what each block remembers of them. */
struct sequence {
    struct engine *engine;
    int32_t *tokens;
    int length;
    size_t capacity;
    void **states; /* by block, each of its mixer's own kind */
};

struct sequence *sequence_new(struct engine *engine);
void sequence_free(struct sequence *sequence); /* accepts NULL */

/* The longest start of `tokens` from which this sequence can be forked. */
int sequence_reusable(const struct sequence *sequence, const int32_t *tokens, int count);

/* A new sequence with the first `length` tokens, as sequence_reusable() allowed, which shares what memory it can.
 * NULL if there is none for the rest. */
struct sequence *sequence_fork(const struct sequence *sequence, int length, struct err *err);

/* Makes room for `count` more tokens. */
MUST_USE int sequence_reserve(struct sequence *sequence, int count, struct err *err);

/* One sequence's rows of a batch, for which room has been reserved. */
struct feed {
    struct sequence *sequence;
    const int32_t *tokens;
    int count;
};

/* A batch on its way through the blocks. It may be left at any block, which changes no sequence. */
struct pass {
    struct engine *engine;
    const struct feed *feeds;
    int feed_count, rows;
    int next_block;
};

/* Feeds are borrowed, of distinct sequences, and have at most BATCH_MAX_ROWS rows in all. An engine has one pass at a
 * time. */
struct pass pass_begin(struct engine *engine, const struct feed *feeds, int count);

/* Runs one block. After the last it adds the tokens to their sequences and returns true. */
bool pass_advance(struct pass *pass);

enum { HEAD_MAX_ROWS = 24 };

/* Runs the head on some rows of a finished pass. */
void pass_predict(const struct pass *pass, const int32_t *rows, int count);

/* The logits for one of those rows, which the caller may overwrite. Valid until the next call. */
float *pass_logits(const struct pass *pass, int index);
