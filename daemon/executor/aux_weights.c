#include "executor/aux_weights.h"

void aux_weights_drop_mtp(struct aux_weights *aux)
{
    mtp_free(TAKE(aux->mtp));
    aux->mtp_ready = false;
    aux->followed = NULL;
}

bool aux_weights_shrink(struct aux_weights *aux)
{
    if (aux->mtp) {
        aux_weights_drop_mtp(aux);
        return true;
    }
    for (int i = 0; i < MODALITY_COUNT; i++) {
        if (aux->towers[i] && !aux->in_use[i]) {
            weights_free(TAKE(aux->towers[i]));
            return true;
        }
    }
    return false;
}
