/* engine.h: a model that is ready to run, and the forward pass over it. An engine and its passes belong to one thread
 * at a time. */
#pragma once

#include "engine/memory/cpu_experts.h"
#include "engine/memory/weights.h"
#include "engine/sequence.h"

struct engine;

enum { SHORT_PASS_ROWS = 64, HALF_PASS_ROWS = BATCH_MAX_ROWS / 2 };

/* The memory that a loaded engine takes with a full, a half and a short pass: `min` with the fewest experts, and `max`
 * with all. Sequences are not counted. */
struct mem_range engine_bytes(struct layer_range range);

/* Where a model is to be loaded. Every pointer is borrowed. */
struct placement {
    struct account *account;
    uint64_t room; /* the bytes that the engine may take, within engine_bytes() */

    /* The rest is for a GPU. */
    struct offloaded_model *offloaded;
    struct account *host;
    struct miss_rates miss_rates;
    int cpu_stages; /* this many of the model's first stages run on the CPU */
    uint64_t host_capacity;
};

/* Loads a model, and blocks while it reads the weights. The model is borrowed. */
MUST_USE int engine_load(const struct model *model, const struct placement *placement, struct load_progress *progress,
                         struct engine **ret, struct err *err);

/* Copies a GPU's weights to the host cache before the engine is freed, so that the next load is quick. Blocks. */
void engine_offload(struct engine *engine, struct load_progress *progress);

void engine_free(struct engine *engine); /* free its passes first; accepts NULL */
DEFINE_AUTO(engine, engine_free);

struct expert_status {
    uint64_t room;          /* the bytes of the expert slots now */
    struct mem_range bytes; /* the least and the most that `room` can be */
    uint64_t hits, misses;  /* how often a token's chosen expert was, or was not, in memory */
};

/* Describes the experts on the engine's own device. Any thread may ask. */
struct expert_status engine_experts(const struct engine *engine);

/* Resizes the expert caches to `room` bytes, as far as the budget and the passes under way allow. The most recently
 * used experts stay. Offloading takes time, so this may stop short: it returns whether to call it again. */
bool engine_resize(struct engine *engine, uint64_t room);

/* Fails if the device has failed. Whatever was last downloaded is then garbage. */
MUST_USE int engine_check(const struct engine *engine, struct err *err);

/* One sequence's rows in a batch. sequence_reserve() must have made room for them. */
struct batch_entry {
    struct sequence *sequence;
    const int32_t *tokens;
    int count;
    const float *const *rows; /* media embeddings: rows[i] is used in place of a negative tokens[i] */
    int offset;               /* 0, but in a slice of a long pass: the sequence's rows in the slices before */
};

/* The position of the entry's first row, until its pass ends. */
static inline int batch_entry_position(const struct batch_entry *entry)
{
    return entry->sequence->length + entry->offset;
}

/* A forward pass: a resumable cursor that takes one batch through the blocks, with a residual stream of its own.
 * Between any two steps it may wait while other passes run. It may also be abandoned, and its sequences can then be
 * forked or freed but not extended. */
struct pass;

/* `rows` is the largest batch: a multiple of 16, up to LONG_PASS_ROWS. More than BATCH_MAX_ROWS make a long pass
 * (long_pass.h), which is cut into slices of that many. Its batch must be one entry, with rows for every slice. */
MUST_USE int pass_new(struct engine *engine, int rows, struct pass **ret, struct err *err);
void pass_free(struct pass *pass); /* accepts NULL */

/* Starts the pass on a new batch. The entries are borrowed, and each has a different sequence. */
void pass_begin(struct pass *pass, const struct batch_entry *entries, int count);

enum pass_status { PASS_GOING, PASS_WAITING, PASS_FAILED, PASS_FINISHED };

/* Runs one step, which is a block or a part of a long one, and waits for the disk only briefly. The last step appends
 * the tokens to their sequences. After PASS_FAILED, call pass_leave(). */
enum pass_status pass_advance(struct pass *pass, struct err *err);

/* Whether the pass has pinned expert slots, which another pass may be waiting for. */
bool pass_holds_experts(const struct pass *pass);

/* Abandons the pass, and unpins its expert slots. */
void pass_leave(struct pass *pass);

enum { HEAD_MAX_ROWS = 24 };

/* Runs the LM head on the listed rows of a finished pass, which must all be in one slice. */
void pass_predict(struct pass *pass, const int32_t *rows, int count);

/* The logits of rows[index] of the last pass_predict(). Ask before the engine does anything else. They are valid until
 * the next call. */
const float *pass_logits(const struct pass *pass, int index);

/* Samples on the device from `count` rows of the last pass_predict(), so that no logits are downloaded. False if the
 * backend cannot. */
bool pass_sample(const struct pass *pass, int first, const struct sample_params *row_params, int count,
                 int32_t *tokens);
