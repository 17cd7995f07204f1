#include "tests/cuda-report/meter.h"

#include "kernels/cuda/cuda.h"
#include "proto/cc.h"

#include <limits.h>
#include <stdatomic.h>
#include <string.h>

enum { GPU, CPU };

static struct {
    struct backend *gpu;
    struct backend beneath[2]; /* the tables as meter_attach() found them */
    double launches, bytes[2];
    _Atomic uint64_t copied; /* bytes of weights, by the loader's threads */
    bool on_gpu;             /* a block of experts is under way on the GPU */
    struct launch last;
    uint64_t last_arguments[512]; /* CUDA allows 4 KiB */
} meter;

/* The linker sends every call of queue_launch() here; see report.mk. */
typeof(queue_launch) count_launch __asm__("__wrap_queue_launch"), real_launch __asm__("__real_queue_launch");

void count_launch(struct queue *queue, struct launch launch, const void *arguments, size_t size)
{
    meter.launches++;
    meter.last = launch;
    memcpy(meter.last_arguments, arguments, size);
    real_launch(queue, launch, arguments, size);
}

/* Counts the bytes that an operation reads, and returns the table that runs it. */
static const struct backend *reads(struct backend *backend, double bytes)
{
    meter.bytes[backend_is_host(backend)] += bytes;
    return &meter.beneath[backend_is_host(backend)];
}

static double matrix_bytes(const struct matrix *matrix)
{
    return (double)encoding_packed_bytes(matrix->encoding, matrix->rows, matrix->cols);
}

static double mlp_bytes(const struct mlp_weights *mlp)
{
    return matrix_bytes(&mlp->gate) + matrix_bytes(&mlp->up) + matrix_bytes(&mlp->down);
}

static void matmul(struct backend *backend, const struct matmul_op *op)
{
    double bytes = 0;
    for (int i = 0; i < op->count; i++)
        bytes += matrix_bytes(&op->matrices[i]);
    reads(backend, bytes)->matmul(backend, op);
}

static void head_matmul(struct backend *backend, const struct head_matmul_op *op)
{
    reads(backend, op->heads * matrix_bytes(&op->matrix))->head_matmul(backend, op);
}

static void route(struct backend *backend, const struct route_op *op)
{
    meter.on_gpu = !backend_is_host(backend);
    reads(backend, matrix_bytes(&op->router))->route(backend, op);
}

/* The call that sums a block's results counts all its chosen experts. */
static void experts(struct backend *backend, const struct experts_op *op)
{
    reads(backend, op->out ? op->active * mlp_bytes(&op->shape) : 0)->experts(backend, op);
    meter.on_gpu &= !op->out;
}

/* An MLP on the CPU in the midst of a GPU's block is an expert that the GPU missed, and so does not read. */
static void mlp(struct backend *backend, const struct mlp_op *op)
{
    if (meter.on_gpu && backend_is_host(backend))
        meter.bytes[GPU] -= mlp_bytes(&op->mlp);
    reads(backend, mlp_bytes(&op->mlp))->mlp(backend, op);
}

static void attend(struct backend *backend, const struct attend_op *op)
{
    const struct heads *heads = &op->heads;
    int keys = MIN(op->spans->position + 1, op->selected ? op->top_k * heads->index_block : op->window ?: INT_MAX);
    int halves = heads->n_kv_heads * (heads->head_dim + (heads->latent ? 0 : heads->v_head_dim));
    reads(backend, 2.0 * keys * halves)->attend(backend, op);
}

static void select_blocks(struct backend *backend, const struct select_op *op)
{
    reads(backend, 2.0 * index_blocks(&op->heads, op->spans->position) * op->heads.index_dim)->select(backend, op);
}

static void conv(struct backend *backend, const struct conv_op *op)
{
    reads(backend, (double)conv_bytes(&op->shape))->conv(backend, op);
}

static void scan(struct backend *backend, const struct scan_op *op)
{
    reads(backend, (double)backend->scan_bytes(backend, &op->shape))->scan(backend, op);
}

static void delta(struct backend *backend, const struct delta_op *op)
{
    reads(backend, (double)delta_bytes(&op->shape))->delta(backend, op);
}

static void upload_weights(UNUSED struct backend *backend, UNUSED struct devmem *to, UNUSED const void *from,
                           size_t size)
{
    meter.copied += size;
}

static void download_weights(UNUSED struct backend *backend, UNUSED void *to, UNUSED struct devmem *from, size_t size)
{
    meter.copied += size;
}

static void attach(struct backend *backend)
{
    meter.beneath[backend_is_host(backend)] = *backend;
    backend->matmul = matmul;
    backend->head_matmul = head_matmul;
    backend->route = route;
    backend->experts = experts;
    backend->mlp = mlp;
    backend->attend = attend;
    backend->select = select_blocks;
    backend->conv = conv;
    backend->scan = scan;
    backend->delta = delta;
}

void meter_attach(struct backend *gpu, struct backend *cpu)
{
    meter.gpu = gpu;
    attach(gpu);
    attach(cpu);
    gpu->upload_weights = upload_weights;
    gpu->download_weights = download_weights;
}

struct reading meter_read(void)
{
    struct cuda_counts counts = cuda_counts(meter.gpu);
    return (struct reading){ meter.launches, (double)counts.waits, (double)(counts.link_bytes + meter.copied),
                             meter.bytes[GPU], meter.bytes[CPU] };
}

struct reading meter_since(struct reading before)
{
    struct reading now = meter_read();
    return (struct reading){ now.launches - before.launches, now.waits - before.waits,
                             now.link_bytes - before.link_bytes, now.gpu_bytes - before.gpu_bytes,
                             now.cpu_bytes - before.cpu_bytes };
}

struct launch meter_last_launch(const void **ret_arguments)
{
    *ret_arguments = meter.last_arguments;
    return meter.last;
}
