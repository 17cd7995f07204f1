/* Embeddings, projections and MLPs. */
#include "kernels/cuda/embed.h"
#include "kernels/cuda/multiply.h"
#include "kernels/cuda/ops.h"

#include <string.h>

/* Begins an operation whose one note is a number for each row. */
static struct queue *begin_with_list(struct backend *backend, const int32_t *numbers, int rows, const int32_t **ret)
{
    struct queue *queue = queue_begin(backend, roundup(rows * sizeof *numbers, NOTE_ALIGNMENT));
    struct note note = queue_note(queue, rows * sizeof *numbers);
    memcpy(note.host, numbers, rows * sizeof *numbers);
    *ret = note.device;
    return queue;
}

void cuda_embed(struct backend *backend, const struct embed_op *op)
{
    struct embed_arguments p = { (const uint8_t *)op->table.panels, .out = (float *)op->out,
                                 layout_of(op->table.encoding, op->table.cols), op->scale };
    struct queue *queue = begin_with_list(backend, op->tokens, op->rows, &p.tokens);
    queue_launch(queue, (struct launch){ &embed_kernel, howmany(op->table.cols, embed_kernel.threads), op->rows }, &p,
                 sizeof p);
    queue_end(queue, 0);
}

void cuda_gather(struct backend *backend, const struct gather_op *op)
{
    struct gather_arguments p = { (const float *)op->x, .out = (float *)op->out, op->width };
    struct queue *queue = begin_with_list(backend, op->picks, op->rows, &p.picks);
    queue_launch(queue, (struct launch){ &gather_kernel, howmany(op->width, gather_kernel.threads), op->rows }, &p,
                 sizeof p);
    queue_end(queue, 0);
}

void cuda_project(struct backend *backend, const struct project_op *op)
{
    struct tiling tiling = multiply_tiling(op->input.rows, op->input.rows, op->matrices[0].cols);
    struct queue *queue = queue_begin(backend, 0);
    queue_end(queue, multiply_each(queue, &tiling, op));
}

void cuda_mlp(struct backend *backend, const struct mlp_op *op)
{
    struct tiling tiling = multiply_tiling(op->input.rows, op->input.rows, MAX(op->mlp.up.cols, op->mlp.down.cols));
    struct queue *queue = queue_begin(backend, 0);
    queue_end(queue, multiply_mlp(queue, &tiling, op, true));
}
