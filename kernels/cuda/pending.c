/* Stands in for the operations that are not written yet. */
#include "kernels/cuda/ops.h"

#include <stdlib.h>

__attribute__((weak)) void cuda_embed(struct backend *backend, const struct embed_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_gather(struct backend *backend, const struct gather_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_project(struct backend *backend, const struct project_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_mlp(struct backend *backend, const struct mlp_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_route(struct backend *backend, const struct route_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_experts(struct backend *backend, const struct experts_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_attend(struct backend *backend, const struct attend_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_scan(struct backend *backend, const struct scan_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) void cuda_sample(struct backend *backend, const struct sample_op *op)
{
    (void)backend, (void)op;
    abort();
}

__attribute__((weak)) size_t cuda_page_bytes(const struct backend *backend, const struct heads *heads)
{
    (void)backend, (void)heads;
    abort();
}

__attribute__((weak)) size_t cuda_scan_bytes(const struct backend *backend, const struct scan_shape *shape)
{
    (void)backend, (void)shape;
    abort();
}
