/* Embeddings, norms, matmuls and MLPs. */
#include "kernels/cpu/ops.h"

#include <stdlib.h>
#include <string.h>

enum { ROWS_PER_ITEM = 8 };

struct row_job {
    struct cpu *cpu;
    int rows;
    void (*fn)(struct cpu *, const void *, int);
    const void *context;
};

static void run_rows(void *context, int item, int thread)
{
    (void)thread;
    const struct row_job *job = context;
    for (int row = item * ROWS_PER_ITEM; row < MIN(job->rows, (item + 1) * ROWS_PER_ITEM); row++)
        job->fn(job->cpu, job->context, row);
}

void cpu_each_row(struct cpu *cpu, int rows, void (*fn)(struct cpu *, const void *, int), const void *context)
{
    pool_run(cpu->pool, run_rows, &(struct row_job){ cpu, rows, fn, context }, howmany(rows, ROWS_PER_ITEM));
}

struct input_job {
    const struct input *input;
    int width;
    float *x;
    struct q8_block *q8;
};

static void prepare_row(struct cpu *cpu, const void *context, int row)
{
    const struct input_job *job = context;
    const struct norm *norm = &job->input->norm;
    size_t at = (size_t)row * job->width;
    if (norm->gain)
        cpu->isa->norm(job->x + at, (const float *)job->input->x + at, (const float *)norm->gain, job->width,
                       norm->epsilon);
    if (job->q8)
        cpu->isa->quantize(job->q8 + (size_t)row * howmany(job->width, STEP), job->x + at, job->width);
}

struct operand cpu_prepare(struct cpu *cpu, const struct input *input, const struct matrix *matrices, int count)
{
    struct input_job job = { input, matrices[0].cols, (float *)(input->norm.gain ? input->normed : input->x) };
    for (int i = 0; i < count && cpu->isa->quantize; i++)
        if (element_is_code(matrices[i].encoding.values) && !matrices[i].encoding.permuted)
            job.q8 = (struct q8_block *)input->workspace;
    if (input->norm.gain || job.q8)
        cpu_each_row(cpu, input->rows, prepare_row, &job);
    return (struct operand){ job.x, job.q8 };
}

static void embed_row(struct cpu *cpu, const void *context, int row)
{
    const struct embed_op *op = context;
    int width = op->table.cols;
    float *out = (float *)op->out + (size_t)row * width, scale = op->weights ? op->scale * op->weights[row] : op->scale;
    if (!op->add) {
        matrix_unpack_row(&op->table, op->tokens[row], out);
        for (int i = 0; i < width; i++)
            out[i] *= scale;
        return;
    }
    float *found = calloc(width, sizeof *found);
    if (!found)
        abort();
    matrix_unpack_row(&op->table, op->tokens[row], found);
    cpu->isa->accumulate(out, found, scale, width);
    free(found);
}

void cpu_embed(struct backend *backend, const struct embed_op *op)
{
    cpu_each_row(cpu_of(backend), op->rows, embed_row, op);
}

void cpu_gather(struct backend *backend, const struct gather_op *op)
{
    size_t width = op->width;
    for (int i = 0; i < op->rows; i++) {
        float *to = (float *)op->out + i * width, *from = (float *)op->x + op->picks[i] * width;
        if (op->add)
            cpu_of(backend)->isa->accumulate(to, from, 1, op->width);
        else
            memcpy(to, from, width * sizeof *to);
    }
}

static void normalize_row(struct cpu *cpu, const void *context, int row)
{
    const struct normalize_op *op = context;
    const float *x = (const float *)op->x + (size_t)row * op->width;
    float *out = (float *)op->out + (size_t)row * op->width;
    size_t part = (size_t)(row % (op->groups ?: 1)) * op->width;
    if (op->centered) {
        double mean = 0; /* in F64, since it may dwarf the deviations */
        for (int i = 0; i < op->width; i++)
            mean += x[i];
        mean /= op->width;
        for (int i = 0; i < op->width; i++)
            out[i] = (float)(x[i] - mean);
        x = out;
    }
    if (op->norm.gain)
        cpu->isa->norm(out, x, (const float *)op->norm.gain + part, op->width, op->norm.epsilon);
    else
        memmove(out, x, op->width * sizeof *out);
    if (op->bias)
        cpu->isa->accumulate(out, (const float *)op->bias, 1, op->width);
}

void cpu_normalize(struct backend *backend, const struct normalize_op *op)
{
    cpu_each_row(cpu_of(backend), op->rows * (op->groups ?: 1), normalize_row, op);
}

static float *row_of(struct strided rows, int row)
{
    return rows.at ? (float *)rows.at + (size_t)row * rows.stride : NULL;
}

static void elementwise_row(struct cpu *cpu, const void *context, int row)
{
    const struct elementwise_op *op = context;
    cpu->isa->elementwise(op, row_of(op->x, row), row_of(op->y, row), row_of(op->out, row));
}

void cpu_elementwise(struct backend *backend, const struct elementwise_op *op)
{
    cpu_each_row(cpu_of(backend), op->rows, elementwise_row, op);
}

static void dot_row(struct cpu *cpu, const void *context, int row)
{
    const struct dot_op *op = context;
    size_t at = (size_t)row * op->width;
    ((float *)op->out)[row] =
        op->scale * cpu->isa->dot((const float *)op->x + at, (const float *)op->y + at, op->width);
}

void cpu_dot(struct backend *backend, const struct dot_op *op)
{
    cpu_each_row(cpu_of(backend), op->rows, dot_row, op);
}

void cpu_matmul(struct backend *backend, const struct matmul_op *op)
{
    struct cpu *cpu = cpu_of(backend);
    struct operand in = cpu_prepare(cpu, &op->input, op->matrices, op->count);
    for (int i = 0; i < op->count; i++)
        cpu->matmuls[i] = (struct matmul){ .matrix = op->matrices[i],
                                           .activation = op->activation,
                                           .in = in,
                                           .y = (float *)op->outs[i],
                                           .tokens = op->input.rows,
                                           .scale = op->scale,
                                           .add = op->add };
    cpu_run_matmuls(cpu, op->count);
}

void cpu_head_matmul(struct backend *backend, const struct head_matmul_op *op)
{
    struct cpu *cpu = cpu_of(backend);
    const struct matrix *first = &op->matrix;
    struct operand in = cpu_prepare(cpu, &op->input, first, 1);
    int tokens = op->input.rows / op->heads;
    for (int token = 0; token < tokens; token++)
        cpu->picks[token] = token * op->heads;
    for (int head = 0; head < op->heads; head++) {
        struct matmul *matmul = &cpu->matmuls[head];
        *matmul = (struct matmul){
            .matrix = *first,
            .in = { in.x + head * first->cols, in.q8 ? in.q8 + head * howmany(first->cols, STEP) : NULL },
            .picks = cpu->picks,
            .y = row_of(op->out, head),
            .tokens = tokens,
            .scale = 1,
            .y_stride = op->heads * op->out.stride,
        };
        matmul->matrix.panels =
            devmem_at(first->panels, head * encoding_packed_bytes(first->encoding, first->rows, first->cols));
    }
    cpu_run_matmuls(cpu, op->heads);
}

void cpu_mlp(struct backend *backend, const struct mlp_op *op)
{
    struct cpu *cpu = cpu_of(backend);
    struct operand in = cpu_prepare(cpu, &op->input, (struct matrix[]){ op->mlp.up, op->mlp.gate }, 2);
    cpu->matmuls[0] = (struct matmul){ .matrix = op->mlp.up,
                                       .gate = op->mlp.gate,
                                       .activation = op->mlp.activation,
                                       .in = in,
                                       .y = (float *)op->hidden,
                                       .tokens = op->input.rows,
                                       .scale = 1 };
    cpu_run_matmuls(cpu, 1);
    struct input hidden = { op->hidden, op->input.rows, op->input.workspace };
    cpu_matmul(backend, &(struct matmul_op){ hidden, 1, { op->mlp.down }, { op->out }, op->scale, .add = true });
}
