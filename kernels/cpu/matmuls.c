/* Divides a list of matmuls among the threads. A permuted matrix first gets its own copy of its input rows. */
#include "kernels/cpu/ops.h"

enum { GATHERED_TOKENS = 8 }; /* in one work item */

struct matmul_job {
    struct cpu *cpu;
    const struct matmul *matmuls;
    int count;
    int item_rows, item_tokens;
};

/* The matmul that a work item belongs to, and its share of the rows and of the tokens. */
static const struct matmul *find_item(const struct matmul_job *job, int item, struct range *rows, struct range *tokens)
{
    int index = cpu_run_of(job->cpu, job->count, item);
    const struct matmul *matmul = &job->matmuls[index];
    item -= job->cpu->first_items[index];

    int cuts = howmany(matmul->tokens, job->item_tokens), cut = item % cuts, row = item / cuts * job->item_rows;
    int token = matmul->tokens * cut / cuts;
    *rows = (struct range){ row, MIN(job->item_rows, matmul->matrix.rows - row) };
    *tokens = (struct range){ token, matmul->tokens * (cut + 1) / cuts - token };
    return matmul;
}

static int number_items(const struct matmul_job *job)
{
    int *first = job->cpu->first_items;
    first[0] = 0;
    for (int i = 0; i < job->count; i++) {
        const struct matmul *matmul = &job->matmuls[i];
        first[i + 1] =
            first[i] + howmany(matmul->matrix.rows, job->item_rows) * howmany(matmul->tokens, job->item_tokens);
    }
    return first[job->count];
}

static void multiply_item(void *context, int item, int thread)
{
    const struct matmul_job *job = context;
    struct range rows, tokens;
    const struct matmul *matmul = find_item(job, item, &rows, &tokens);
    job->cpu->isa->run_matmul(matmul, rows, tokens, &job->cpu->scratch[thread]);
}

static void multiply(struct cpu *cpu, const struct matmul *matmuls, int count)
{
    /* Large items read their inputs less often, but several for each thread let the threads finish together. */
    struct matmul_job job = { cpu, matmuls, count, matmuls->gate.rows ? ITEM_ROWS / 2 : ITEM_ROWS, ITEM_TOKENS };
    int items;
    while ((items = number_items(&job)) < 4 * cpu->backend.threads && job.item_rows > 4 * PANEL)
        job.item_rows /= 2;
    pool_run(cpu->pool, multiply_item, &job, items);
}

/* Quantizes one token's input in the order of a matrix's columns, if it has an order. */
static void gather_row(const struct isa *isa, const struct matmul *matmul, const struct matrix *matrix, int token)
{
    const float *x = matmul_input(matmul, token);
    const int32_t *order = (const int32_t *)matrix_order(matrix);
    float line[LINE];
    for (int col = 0; order && col < matrix->cols; col += LINE) {
        int count = MIN(LINE, matrix->cols - col);
        for (int i = 0; i < count; i++)
            line[i] = x[order[col + i]];
        isa->quantize(matmul_gathered(matmul, matrix, token) + col / STEP, line, count);
    }
}

static void gather_item(void *context, int item, int thread)
{
    (void)thread;
    const struct matmul_job *job = context;
    struct range rows, tokens;
    const struct matmul *matmul = find_item(job, item, &rows, &tokens);
    for (int token = tokens.first; token < tokens.first + tokens.count; token++) {
        gather_row(job->cpu->isa, matmul, &matmul->matrix, token);
        gather_row(job->cpu->isa, matmul, &matmul->gate, token);
    }
}

/* Leaves a matmul its first `count` tokens, and returns a matmul of the rest. */
static struct matmul split_tokens(struct matmul *matmul, int count)
{
    struct matmul rest = *matmul;
    if (rest.picks)
        rest.picks += count;
    else
        rest.in = (struct operand){ matmul_input(matmul, count), rest.in.q8 ? matmul_q8(matmul, count) : NULL };
    rest.y = matmul_output(matmul, count);
    rest.tokens -= count;
    matmul->tokens = count;
    return rest;
}

/* Each round takes as many tokens of the matmuls as have room for their gathered inputs. */
void cpu_run_matmuls(struct cpu *cpu, int count)
{
    for (struct matmul *first = cpu->matmuls, *end = first + count, *next; first < end; first = next) {
        struct matmul rest = { 0 };
        size_t used = 0;
        for (next = first; next < end && !rest.tokens; next++) {
            size_t each = cpu->isa->quantize ? matmul_gathered_blocks(next) : 0;
            if (used + each > GATHERED_BLOCKS)
                break;
            if (each && used + each * next->tokens > GATHERED_BLOCKS)
                rest = split_tokens(next, (int)((GATHERED_BLOCKS - used) / each));
            next->gathered = cpu->gathered + used;
            used += each * next->tokens;
        }
        struct matmul_job gather = { cpu, first, (int)(next - first), INT_MAX / 2, GATHERED_TOKENS };
        if (used)
            pool_run(cpu->pool, gather_item, &gather, number_items(&gather));
        multiply(cpu, first, gather.count);
        if (rest.tokens)
            *--next = rest;
    }
}
