#include "family/model.h"

void model_free(struct model *model)
{
    if (!model)
        return;
    free(model->blocks);
    free(model->weights);
    arena_done(&model->arena);
    free(model);
}

struct tally {
    struct model_totals totals;
    uint64_t by_encoding[ENCODING_COUNT];
};

static void count(struct tally *tally, const struct source *source, int stored, int used)
{
    uint64_t size = (uint64_t)source->rows * source->cols;
    tally->totals.parameters += size * stored;
    tally->totals.active_parameters += size * used;
    tally->totals.bytes_per_token += source_bytes(source) * used;
    tally->by_encoding[source->encoding] += size * stored;
}

struct model_totals model_totals(const struct model *model)
{
    struct tally tally = { 0 };
    for (weight_id id = 1; id < model->weight_count; id++) /* one row of an embedding is next to nothing */
        count(&tally, &model->weights[id].source, 1, id != model->embedding || id == model->head.matrix);
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++) {
        if (block->mixer != MIXER_MIXTURE)
            continue;
        const struct mixture *mixture = &block->mixture;
        count(&tally, &mixture->experts->gate, mixture->count, mixture->active);
        count(&tally, &mixture->experts->up, mixture->count, mixture->active);
        count(&tally, &mixture->experts->down, mixture->count, mixture->active);
    }
    for (enum encoding encoding = 0; encoding < ENCODING_COUNT; encoding++)
        if (tally.by_encoding[encoding] > tally.by_encoding[tally.totals.encoding])
            tally.totals.encoding = encoding;
    return tally.totals;
}
