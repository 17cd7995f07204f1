/* Routes tokens and runs their experts. The choices never leave the GPU. */
#include "kernels/cuda/matmul/dispatch.h"
#include "kernels/cuda/moe/moe.h"
#include "kernels/cuda/ops.h"

enum { MAX_CHOICES = BATCH_MAX_ROWS * MAX_ACTIVE_EXPERTS };

/* The layout of the device's scratch while experts run. */
struct groups {
    char matmul_scratch[MATMUL_SCRATCH_BYTES];
    int picks[MAX_CHOICES];
    struct tile tiles[MAX_CHOICES];
};

_Static_assert(sizeof(struct groups) <= SCRATCH_BYTES, "the scratch memory is too small");

void cuda_route(struct backend *backend, const struct route_op *op)
{
    struct route_arguments p = {
        .scores = (const float *)op->scores,
        .score_bias = (const float *)op->score_bias,
        .expert_scales = (const float *)op->expert_scales,
        .choices = (struct choice *)op->choices,
        .x = (const float *)op->input.x,
        .gain = (const float *)op->input.norm.gain,
        .normed = (float *)op->input.normed,
        .width = op->router.cols,
        .epsilon = op->input.norm.epsilon,
        .experts = op->router.rows,
        .active = op->routing.active,
        .groups = op->routing.groups,
        .topk_groups = op->routing.topk_groups,
        .sigmoid = op->routing.sigmoid,
        .normalize = op->routing.normalize,
        .scale = op->routing.scale,
    };
    struct queue *queue = queue_begin(backend, 0);
    struct tiling tiling = matmul_tiling(op->input.rows, op->input.rows, op->router.cols, false);
    struct ending ending = { queue_device(queue)->counters, .route = p };
    tiling.ending = op->input.rows == 1 && !tiling.gemm ? &ending : NULL;
    struct matmul_op scoring = { op->input, 1, { op->router }, { op->scores }, op->routing.score_scale ?: 1 };
    uint64_t work = matmul_each(queue, &tiling, &scoring);
    if (!tiling.ending)
        QUEUE_LAUNCH(queue, p, &route_kernel, op->input.rows, p.gain ? 2 : 1, .shared = ROUTE_WORDS * 4);
    queue_end(queue, work);
}

/* Experts get uneven numbers of tokens, so a tile holds twice the mean, and the grid is sized for the worst case. Tiles
 * of one token need no sorting. */
static struct tiling tile_choices(struct queue *queue, const struct experts_op *op)
{
    int rows = op->input.rows, choices = rows * op->active;
    int together = MIN(rows, 2 * howmany(choices, op->experts));
    struct tiling tiling =
        matmul_tiling(choices, together, MAX(op->shape.up.cols, op->shape.down.cols), mlp_is_permuted(&op->shape));
    tiling.table = (const uintptr_t *)op->table;
    tiling.choices = (const struct choice *)op->choices;
    if (tiling.tile_tokens == 1)
        return tiling;

    struct groups *groups = queue_device(queue)->scratch;
    int used = MIN(choices, op->experts);
    tiling.tile_count = used + (choices - used) / tiling.tile_tokens;
    tiling.tiles = groups->tiles;
    tiling.picks = groups->picks;
    struct group_arguments p = { tiling.table, tiling.choices, groups->tiles,      groups->picks,
                                 op->experts,  choices,        tiling.tile_tokens, tiling.tile_count };
    QUEUE_LAUNCH(queue, p, &group_kernel, 1, .shared = op->experts * sizeof(int));
    return tiling;
}

void cuda_experts(struct backend *backend, const struct experts_op *op)
{
    struct queue *queue = queue_begin(backend, 0);
    struct combine_arguments p = { (const struct choice *)op->choices,
                                   (const float *)op->results,
                                   (float *)op->out,
                                   op->shape.down.rows,
                                   op->active,
                                   op->add,
                                   op->scale };
    struct ending ending = { queue_device(queue)->counters, .combine = p };
    struct tiling tiling = { 0 };
    uint64_t work = 0;
    if (op->table) {
        tiling = tile_choices(queue, op);
        if (op->out && op->input.rows == 1 && !tiling.gemm && p.width <= COUNTERS * PANEL)
            tiling.ending = &ending;
        struct mlp_op each = { op->input, op->shape, 1, op->hidden, op->results };
        mlp_place(&each.mlp, MATMUL_ORIGIN);
        work = matmul_mlp(queue, &tiling, &each, false);
    }
    if (op->out && !tiling.ending)
        QUEUE_LAUNCH(queue, p, &combine_kernel, howmany(p.width, combine_kernel.threads), op->input.rows);
    queue_end(queue, work);
}
