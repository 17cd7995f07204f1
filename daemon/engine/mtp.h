/* mtp.h: a model's drafters on its device, following one sequence at a time. They know only the positions that they
 * have been shown, which is enough for a guess. For the engine's thread. */
#pragma once

#include "engine/engine.h"

struct mtp;

/* Whether the engine is whole and on one device, and so could have them. */
bool mtp_suits(const struct engine *trunk);

uint64_t mtp_bytes(const struct model *model);

/* The most guesses that it can make in a row. */
static inline int mtp_depth(const struct model *model)
{
    return model->drafts_chain ? MAX_DRAFTERS : model->drafter_count;
}

/* As weights_begin() and weights_await(). The engine and the account are borrowed. */
MUST_USE int mtp_begin(struct engine *trunk, struct account *account, struct mtp **ret, struct err *err);
MUST_USE int mtp_await(struct mtp *mtp, int ms, struct err *err);

void mtp_free(struct mtp *mtp); /* accepts NULL */
DEFINE_AUTO(mtp, mtp_free);

/* Starts afresh. */
void mtp_forget(struct mtp *mtp);

/* Shows it the next positions: some rows of the trunk's finished pass, and the token that came after each. */
void mtp_follow(struct mtp *mtp, const struct pass *pass, int first, int count, const int32_t *next);

/* The logits of the token after the last of those and `count` guesses, or NULL if there is no memory. Ask for each
 * count in turn from 0, after being shown a position. Valid until the engine does anything else. */
const float *mtp_predict(struct mtp *mtp, const int32_t *drafts, int count);
