/* aux_weights.h: the parts of a model that only some requests need: its towers and its drafters. They are loaded when
 * first wanted, and are the first to go when memory is short. For whichever thread has their runner. */
#pragma once

#include "engine/encoder/encoder_pass.h"
#include "engine/mtp.h"

/* Zero it, and set the account. */
struct aux_weights {
    struct account account; /* a part of the context's */

    struct weights *towers[MODALITY_COUNT];
    atomic_bool in_use[MODALITY_COUNT]; /* any thread may look */

    struct mtp *mtp;
    bool mtp_ready, mtp_damaged;
    const struct job *followed; /* by that, or NULL */
    int followed_to;
};

void aux_weights_drop_mtp(struct aux_weights *aux);

/* Frees one that is not in use, if there is one. */
bool aux_weights_shrink(struct aux_weights *aux);
