/* aux_weights.h: the parts of a model that only some requests need: its towers and its drafters. They are loaded when
 * first wanted, and are the first to go when memory is short. For whichever thread has their runner. */
#pragma once

#include "engine/encoder/encoder_pass.h"
#include "engine/mtp.h"

/* Zero it, and set the account. */
struct extras {
    struct account account; /* a part of the context's */

    struct weights *towers[SENSE_COUNT];
    atomic_bool in_use[SENSE_COUNT]; /* any thread may look */

    struct mtp *mtp;
    bool mtp_ready, mtp_damaged;
    const struct job *followed; /* by that, or NULL */
    int followed_to;
};

void extras_drop_mtp(struct extras *extras);

/* Frees one that is not in use, if there is one. */
bool extras_shrink(struct extras *extras);
