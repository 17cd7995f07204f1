/* Sampling in two rounds, which are the same whatever is asked for: survey all the logits, and choose among them. */
#include "kernels/cuda/ops.h"
#include "kernels/cuda/sample/sample.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(sizeof(uint64_t[BATCH_MAX_ROWS][MAX_SECTIONS]) <= WORKSPACE_BYTES, "the bests go in the workspace");

static struct sample_draw note_draw(struct queue *queue, const struct draw *draw)
{
    const double slack = 1e-3; /* in nats: far more than the rounding of a weight */
    struct sample_draw noted = {
        .top_p = draw->top_p,
        .point = draw->point,
        .min_p = (float)draw->min_p,
        .top_k = draw->top_k < draw->drawable ? draw->top_k : 0,
        .drawable = draw->drawable,
        .tweak_count = draw->tweak_count,
        .greedy = draw->temperature == 0,
    };
    if (!noted.greedy) {
        noted.horizon = -DRAW_NEGLIGIBLE * draw->temperature;
        noted.min_p_gap = (slack - log(draw->min_p)) * draw->temperature;
        noted.coldness = (float)fmin(2 / draw->temperature, FLT_MAX);
    }
    if (draw->tweak_count) {
        struct note tweaks = queue_growing_note(queue, draw->tweak_count * sizeof *draw->tweaks);
        memcpy(tweaks.host, draw->tweaks, draw->tweak_count * sizeof *draw->tweaks);
        noted.tweaks = tweaks.device;
    }
    return noted;
}

void cuda_sample(struct backend *backend, const struct sample_op *op)
{
    assert(op->vocabulary <= 1 << TOKEN_BITS);
    if (op->rows == 0)
        return;
    size_t note_bytes = roundup(op->rows * sizeof(struct sample_draw), NOTE_ALIGNMENT);
    for (int row = 0; row < op->rows; row++)
        note_bytes += roundup(op->draws[row].tweak_count * sizeof(struct tweak), NOTE_ALIGNMENT);

    struct queue *queue = queue_begin(backend, note_bytes);
    struct note draws = queue_note(queue, op->rows * sizeof(struct sample_draw));
    for (int row = 0; row < op->rows; row++)
        ((struct sample_draw *)draws.host)[row] = note_draw(queue, &op->draws[row]);

    int section_size = roundup(howmany(op->vocabulary, MAX_SECTIONS), SWEEP);
    struct sample_arguments arguments = {
        .logits = (float *)op->logits,
        .draws = draws.device,
        .bests = queue_card(queue)->workspace,
        .tokens = (int32_t *)op->tokens,
        .vocabulary = op->vocabulary,
        .sections = howmany(op->vocabulary, section_size),
        .section_size = section_size,
    };
    struct launch survey = { &sample_survey, howmany(arguments.sections * WARP, sample_survey.threads), op->rows };
    struct launch choose = { &sample_choose, op->rows, 1, 1, sample_choose_shared };
    queue_launch(queue, survey, &arguments, sizeof arguments);
    queue_launch(queue, choose, &arguments, sizeof arguments);
    queue_end(queue, (uint64_t)op->rows * op->vocabulary);
}
