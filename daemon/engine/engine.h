/* engine.h: a model that is ready to run, and the forward pass over it. An engine and its passes belong to one thread
 * at a time. */
#pragma once

#include "engine/memory/weights.h"
#include "engine/sequence.h"

struct engine;

enum { SHORT_PASS_ROWS = 64, HALF_PASS_ROWS = BATCH_MAX_ROWS / 2 };

/* The memory that engine_load() and a full, a half and a short pass can take: with the fewest experts, and with all.
 * Sequences take more. */
struct mem_range engine_bytes(struct layer_range range);

/* Where a model goes. All that it points to is borrowed. */
struct placement {
    struct account *account;
    uint64_t room; /* of engine_bytes(), that it may take there */

    /* The rest is for a GPU. */
    struct offloaded_model *offloaded;
    struct account *host;
    bool misses_on_cpu;
    int cpu_stages; /* so many of the first run on the host */
    uint64_t host_capacity;
};

/* Blocks while it reads the weights. The model is borrowed. */
MUST_USE int engine_load(const struct model *model, const struct placement *placement, struct load_progress *progress,
                         struct engine **ret, struct err *err);

/* Before it is freed, for it to be loaded again from its shelf. Blocks. */
void engine_offload(struct engine *engine, struct load_progress *progress);

void engine_free(struct engine *engine); /* after its passes; accepts NULL */
DEFINE_AUTO(engine, engine_free);

struct expert_status {
    uint64_t room;          /* the bytes that it has for experts */
    struct mem_range bytes; /* and could have */
    uint64_t hits, misses;  /* of rows' choices */
};

/* Of its device. Any thread may ask. */
struct expert_status engine_experts(const struct engine *engine);

/* Changes the room for experts, as far as the ledger and passes under way allow. Those last used stay. Since stowing
 * takes time it may stop short, and returns whether to call it again. */
bool engine_resize(struct engine *engine, uint64_t room);

/* Fails if the device has, and then what was last read from it means nothing. */
MUST_USE int engine_check(const struct engine *engine, struct err *err);

/* One sequence's rows of a batch, for which room has been reserved. */
struct batch_entry {
    struct sequence *sequence;
    const int32_t *tokens;
    int count;
    const float *const *rows; /* for each token that is negative, what takes the place of its embedding */
};

/* A cursor that takes a batch through the blocks, with a residual stream of its own. Between any two steps it may wait
 * while other passes run, or be left, after which its sequences can be forked or freed but not fed. */
struct pass;

/* For batches of up to `rows`: a multiple of 16, to BATCH_MAX_ROWS. */
MUST_USE int pass_new(struct engine *engine, int rows, struct pass **ret, struct err *err);
void pass_free(struct pass *pass); /* accepts NULL */

/* Starts it on a new batch. Feeds are borrowed, and of distinct sequences. */
void pass_begin(struct pass *pass, const struct batch_entry *entries, int count);

enum pass_status { PASS_GOING, PASS_WAITING, PASS_FAILED, PASS_FINISHED };

/* Runs one step: a block, or a part of one that is long. It waits for the disk only a moment. After the last step it
 * adds the tokens to their sequences. One that has failed must be left. */
enum pass_status pass_advance(struct pass *pass, struct err *err);

/* Whether it is amid a block's experts, and so keeps slots that another pass may be waiting for. */
bool pass_holds_experts(const struct pass *pass);

/* Lets go of those. */
void pass_leave(struct pass *pass);

enum { HEAD_MAX_ROWS = 24 };

/* Runs the head on some rows of a finished pass. */
void pass_predict(const struct pass *pass, const int32_t *rows, int count);

/* The logits for one of those rows. Ask before the engine does anything else. Valid until the next call. */
const float *pass_logits(const struct pass *pass, int index);

/* Instead of that: has the device make a draw for some of those rows, as `sample` does. False if it cannot. */
bool pass_draw(const struct pass *pass, int first, const struct draw *draws, int count, int32_t *tokens);
