#include "models/model.h"

#include "checkpoint/quant/quantize.h"

void model_free(struct model *model)
{
    if (!model)
        return;
    for (int i = 0; i < model->drafter_count; i++)
        model_free(model->drafters[i]);
    free(model->blocks);
    free(model->weights);
    arena_done(&model->arena);
    free(model);
}

static bool is_of_floats(const struct source *source)
{
    return source->storage && element_is_float(source->storage->encoding.values);
}

static bool can_round(const struct weight *weight)
{
    return !weight->vector && !weight->exact && is_of_floats(&weight->source);
}

/* Those that a mode looks at. */
static int experts_for(const struct block *block, enum quantize mode)
{
    return block->mixer == MIXER_MIXTURE && (mode == QUANTIZE_Q8 || mode == QUANTIZE_Q4) ? block->mixture.count : 0;
}

bool model_can_quantize(const struct model *model, enum quantize mode)
{
    bool can = false;
    for (weight_id id = 1; id < model->weight_count && mode != QUANTIZE_NONE && !can; id++)
        can = can_round(&model->weights[id]);
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        for (int part = 0; experts_for(block, mode) && part < EXPERT_MATRICES; part++)
            can |= is_of_floats(&block->mixture.experts->matrices[part]);
    return can;
}

void model_quantize(struct model *model, enum quantize mode)
{
    struct encoding encoding = mode == QUANTIZE_Q8 || mode == QUANTIZE_Q8_TRUNK ? encoding_q8 : encoding_q4;
    for (int i = 0; i < model->drafter_count; i++)
        model_quantize(model->drafters[i], mode);
    for (weight_id id = 1; id < model->weight_count && mode != QUANTIZE_NONE; id++)
        if (can_round(&model->weights[id]))
            model->weights[id].source.encoding = encoding;
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        for (int i = 0; i < experts_for(block, mode); i++)
            for (int part = 0; part < EXPERT_MATRICES; part++)
                if (is_of_floats(&block->mixture.experts[i].matrices[part]))
                    block->mixture.experts[i].matrices[part].encoding = encoding;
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
