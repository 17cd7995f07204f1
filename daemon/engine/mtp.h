/* mtp.h: a model's multi-token prediction (MTP) heads, on its device. They follow one sequence at a time, and know only
 * the positions that mtp_follow() has shown them, which is enough to draft. For the engine's thread. */
#pragma once

#include "engine/engine.h"

struct mtp;

/* Whether the model has heads, and is wholly in memory on one device, as they need. */
bool mtp_suits(const struct engine *target);

uint64_t mtp_bytes(const struct model *model);

/* The most draft tokens that the heads can propose at once. */
static inline int mtp_depth(const struct model *model)
{
    return model->mtp_recurrent ? MAX_MTP_HEADS : model->mtp_head_count;
}

/* Load the heads, as weights_begin() and weights_await() do. The engine and the account are borrowed. */
MUST_USE int mtp_begin(struct engine *target, struct account *account, struct mtp **ret, struct err *err);
MUST_USE int mtp_await(struct mtp *mtp, int ms, struct err *err);

void mtp_free(struct mtp *mtp); /* accepts NULL */
DEFINE_AUTO(mtp, mtp_free);

/* Drops the sequence that the heads have been following. */
void mtp_forget(struct mtp *mtp);

/* Shows the heads the next positions: `count` rows of the main model's finished pass, and the token that came after
 * each. */
void mtp_follow(struct mtp *mtp, const struct pass *pass, int first, int count, const int32_t *next);

/* The logits of the token that follows the shown positions and `count` draft tokens, or NULL if there is no memory.
 * After mtp_follow(), ask for each count in turn from 0. The logits are valid until the engine does anything else. */
const float *mtp_predict(struct mtp *mtp, const int32_t *drafts, int count);
