/* Sampling is the same two launches for any parameters: reduce each section of the logits, and then choose a token. */
#include "kernels/cuda/ops.h"
#include "kernels/cuda/sample/sample.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(2 * sizeof(uint64_t[BATCH_MAX_ROWS][MAX_SECTIONS]) <= SCRATCH_BYTES, "the sections must fit in scratch");

static struct sample_row describe_row(struct queue *queue, const struct sample_params *params)
{
    const double slack = 1e-3; /* in nats: far more than the rounding of a weight */
    struct sample_row described = {
        .top_p = params->top_p,
        .quantile = params->quantile,
        .min_p = (float)params->min_p,
        .top_k = params->top_k < params->valid_tokens ? params->top_k : 0,
        .valid_tokens = params->valid_tokens,
        .adjust_count = params->adjust_count,
        .greedy = params->temperature == 0,
    };
    if (!described.greedy) {
        described.negligible_gap = -SAMPLE_NEGLIGIBLE * params->temperature;
        described.min_p_gap = (slack - log(params->min_p)) * params->temperature;
        described.inverse_temperature = (float)fmin(2 / params->temperature, FLT_MAX);
    }
    if (params->adjust_count) {
        struct graph_input adjusts = queue_growing_input(queue, params->adjust_count * sizeof *params->adjusts);
        memcpy(adjusts.host, params->adjusts, params->adjust_count * sizeof *params->adjusts);
        described.adjusts = adjusts.device;
    }
    return described;
}

void cuda_sample(struct backend *backend, const struct sample_op *op)
{
    assert(op->vocabulary <= 1 << TOKEN_BITS);
    if (op->rows == 0)
        return;
    size_t input_bytes = roundup(op->rows * sizeof(struct sample_row), INPUT_ALIGNMENT);
    for (int row = 0; row < op->rows; row++)
        input_bytes += roundup(op->row_params[row].adjust_count * sizeof(struct logit_adjust), INPUT_ALIGNMENT);

    struct queue *queue = queue_begin(backend, input_bytes);
    struct graph_input row_params = queue_input(queue, op->rows * sizeof(struct sample_row));
    for (int row = 0; row < op->rows; row++)
        ((struct sample_row *)row_params.host)[row] = describe_row(queue, &op->row_params[row]);

    int section_size = roundup(howmany(op->vocabulary, MAX_SECTIONS), WARP_TOKENS);
    struct sample_arguments arguments = {
        .logits = (float *)op->logits,
        .row_params = row_params.device,
        .section_best = queue_device(queue)->scratch,
        .section_masses = (uint64_t *)queue_device(queue)->scratch + (size_t)BATCH_MAX_ROWS * MAX_SECTIONS,
        .tokens = (int32_t *)op->tokens,
        .vocabulary = op->vocabulary,
        .sections = howmany(op->vocabulary, section_size),
        .section_size = section_size,
    };
    QUEUE_LAUNCH(queue, arguments, &sample_reduce, howmany(arguments.sections * WARP, sample_reduce.threads), op->rows);
    QUEUE_LAUNCH(queue, arguments, &sample_choose, op->rows, .shared = sample_choose_shared);
    queue_end(queue, (uint64_t)op->rows * op->vocabulary);
}
