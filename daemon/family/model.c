#include "family/model.h"

#include "checkpoint/quantize.h"

void model_free(struct model *model)
{
    if (!model)
        return;
    free(model->blocks);
    free(model->weights);
    arena_done(&model->arena);
    free(model);
}

static void round_if_floats(struct source *source, struct encoding encoding)
{
    if (source->rows && element_is_float(source->encoding.values))
        source->encoding = encoding;
}

void model_quantize(struct model *model, enum quantize mode)
{
    if (mode == QUANTIZE_NONE)
        return;
    struct encoding encoding = mode == QUANTIZE_Q8 || mode == QUANTIZE_Q8_TRUNK ? encoding_q8 : encoding_q4;
    for (weight_id id = 1; id < model->weight_count; id++)
        if (!model->weights[id].vector && !model->weights[id].exact)
            round_if_floats(&model->weights[id].source, encoding);
    if (mode == QUANTIZE_Q8_TRUNK || mode == QUANTIZE_Q4_TRUNK)
        return;
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        for (int i = 0; block->mixer == MIXER_MIXTURE && i < block->mixture.count; i++)
            for (int part = 0; part < EXPERT_MATRICES; part++)
                round_if_floats(&block->mixture.experts[i].matrices[part], encoding);
}

static void count(struct model_totals *totals, const struct source *source, int stored, int used)
{
    uint64_t size = (uint64_t)source->rows * source->cols;
    if (size == 0)
        return;
    totals->parameters += size * stored;
    totals->active_parameters += size * used;
    totals->bytes_per_token += source_bytes(source) * used;

    struct share *share = totals->encodings;
    while (share->label && strcmp(share->label, source_label(source)) != 0)
        share++;
    totals->encoding_count += !share->label;
    share->label = source_label(source);
    share->parameters += size * stored;
    share->bytes += source_bytes(source) * stored;
}

static int most_parameters_first(const void *a, const void *b)
{
    uint64_t first = ((const struct share *)a)->parameters, second = ((const struct share *)b)->parameters;
    return (first < second) - (first > second);
}

struct model_totals model_totals(const struct model *model)
{
    struct model_totals totals = { 0 };
    for (weight_id id = 1; id < model->weight_count; id++) /* one row of an embedding is next to nothing */
        count(&totals, &model->weights[id].source, 1, id != model->embedding || id == model->head.matrix);
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++) {
        const struct mixture *mixture = &block->mixture;
        for (int part = 0; block->mixer == MIXER_MIXTURE && part < EXPERT_MATRICES; part++) {
            count(&totals, &mixture->experts->matrices[part], mixture->count, mixture->routing.active);
            count(&totals, &mixture->experts->biases[part], mixture->count, mixture->routing.active);
        }
    }
    qsort(totals.encodings, totals.encoding_count, sizeof *totals.encodings, most_parameters_first);
    return totals;
}
