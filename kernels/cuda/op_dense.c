/* Embeddings, norms, matmuls and MLPs. */
#include "kernels/cuda/matmul/dispatch.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/rows/rows.h"

void cuda_embed(struct backend *backend, const struct embed_op *op)
{
    size_t size = op->rows * sizeof *op->tokens, weight_size = op->weights ? op->rows * sizeof *op->weights : 0;
    struct queue *queue = queue_begin(backend, roundup(size, INPUT_ALIGNMENT) + roundup(weight_size, INPUT_ALIGNMENT));
    struct embed_arguments p = { (const uint8_t *)op->table.panels,
                                 (const int32_t *)matrix_order(&op->table),
                                 queue_input_copy(queue, op->tokens, size),
                                 (float *)op->out,
                                 layout_of(op->table.encoding, op->table.cols),
                                 op->scale,
                                 .add = op->add };
    if (op->weights)
        p.weights = queue_input_copy(queue, op->weights, weight_size);
    QUEUE_LAUNCH(queue, p, &embed_kernel, howmany(op->table.cols, embed_kernel.threads), op->rows);
    queue_end(queue, 0);
}

void cuda_gather(struct backend *backend, const struct gather_op *op)
{
    size_t size = op->rows * sizeof *op->picks;
    struct queue *queue = queue_begin(backend, roundup(size, INPUT_ALIGNMENT));
    struct gather_arguments p = { (const float *)op->x, queue_input_copy(queue, op->picks, size), (float *)op->out,
                                  op->width, op->add };
    QUEUE_LAUNCH(queue, p, &gather_kernel, howmany(op->width, gather_kernel.threads), op->rows);
    queue_end(queue, 0);
}

void cuda_normalize(struct backend *backend, const struct normalize_op *op)
{
    struct normalize_arguments p = {
        .x = (const float *)op->x,
        .gain = (const float *)op->norm.gain,
        .bias = (const float *)op->bias,
        .out = (float *)op->out,
        .width = op->width,
        .centered = op->centered,
        .epsilon = op->norm.epsilon,
        .groups = op->groups ?: 1,
    };
    struct queue *queue = queue_begin(backend, 0);
    QUEUE_LAUNCH(queue, p, &normalize_kernel, op->rows * p.groups, .shared = NORMALIZE_SHARED_BYTES);
    queue_end(queue, 0);
}

void cuda_elementwise(struct backend *backend, const struct elementwise_op *op)
{
    struct elementwise_arguments p = {
        .x = (const float *)op->x.at,
        .y = (const float *)op->y.at,
        .out = (float *)op->out.at,
        .x_stride = op->x.stride,
        .y_stride = op->y.stride,
        .out_stride = op->out.stride,
        .width = op->width,
        .unary = op->unary,
        .broadcast = op->broadcast,
        .add = op->add,
        .scale = op->scale,
    };
    struct queue *queue = queue_begin(backend, 0);
    QUEUE_LAUNCH(queue, p, &elementwise_kernel, op->rows, howmany(op->width, elementwise_kernel.threads));
    queue_end(queue, 0);
}

void cuda_dot(struct backend *backend, const struct dot_op *op)
{
    struct dot_arguments p = { (const float *)op->x, (const float *)op->y, (float *)op->out, op->width, op->scale };
    struct queue *queue = queue_begin(backend, 0);
    QUEUE_LAUNCH(queue, p, &dot_kernel, op->rows, .shared = dot_kernel.threads / WARP * sizeof(float));
    queue_end(queue, 0);
}

void cuda_matmul(struct backend *backend, const struct matmul_op *op)
{
    struct tiling tiling = matmul_tiling(op->input.rows, op->input.rows, op->matrices[0].cols, false);
    struct queue *queue = queue_begin(backend, 0);
    queue_end(queue, matmul_each(queue, &tiling, op));
}

void cuda_head_matmul(struct backend *backend, const struct head_matmul_op *op)
{
    struct queue *queue = queue_begin(backend, 0);
    queue_end(queue, matmul_heads(queue, op));
}

void cuda_mlp(struct backend *backend, const struct mlp_op *op)
{
    struct tiling tiling =
        matmul_tiling(op->input.rows, op->input.rows, MAX(op->mlp.up.cols, op->mlp.down.cols), false);
    struct queue *queue = queue_begin(backend, 0);
    queue_end(queue, matmul_mlp(queue, &tiling, op, true));
}
