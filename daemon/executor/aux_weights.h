/* aux_weights.h: the weights that only some requests need: a model's vision and audio encoders, and its MTP heads. They
 * are loaded when first wanted, and are the first to go when memory is short. For whichever thread has their runner. */
#pragma once

#include "engine/encoder/encoder_pass.h"
#include "engine/mtp.h"

/* Zero it to start, and set the account. */
struct aux_weights {
    struct account account; /* its parent is the model's context account */

    struct weights *towers[MODALITY_COUNT];
    atomic_bool in_use[MODALITY_COUNT]; /* any thread may read these */

    struct mtp *mtp;
    bool mtp_ready, mtp_damaged;
    const struct job *followed; /* the job whose sequence the MTP heads follow, or NULL */
    int followed_to;
};

void aux_weights_drop_mtp(struct aux_weights *aux);

/* Frees the MTP heads, or else an encoder that is not in use. False if there is nothing to free. */
bool aux_weights_shrink(struct aux_weights *aux);
