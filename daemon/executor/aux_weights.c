#include "executor/aux_weights.h"

void extras_drop_mtp(struct extras *extras)
{
    mtp_free(TAKE(extras->mtp));
    extras->mtp_ready = false;
    extras->followed = NULL;
}

bool extras_shrink(struct extras *extras)
{
    if (extras->mtp) {
        extras_drop_mtp(extras);
        return true;
    }
    for (int i = 0; i < SENSE_COUNT; i++) {
        if (extras->towers[i] && !extras->in_use[i]) {
            weights_free(TAKE(extras->towers[i]));
            return true;
        }
    }
    return false;
}
