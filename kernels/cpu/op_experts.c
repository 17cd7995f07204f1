/* Routing, and running the chosen experts with each one's tokens together. */
#include "kernels/cpu/ops.h"

#include <math.h>

static void choose(struct cpu *cpu, const void *context, int row)
{
    (void)cpu;
    const struct route_op *op = context;
    const float *scores = (const float *)op->scores + (size_t)row * op->router.rows;
    struct choice *best = (struct choice *)op->choices + (size_t)row * op->active;

    /* An insertion sort, which yields distinct experts whatever the scores, NaN included. */
    for (int expert = 0; expert < op->router.rows; expert++) {
        int at = MIN(expert, op->active);
        for (; at > 0 && scores[expert] > best[at - 1].weight; at--)
            if (at < op->active)
                best[at] = best[at - 1];
        if (at < op->active)
            best[at] = (struct choice){ expert, scores[expert] };
    }

    float peak = best[0].weight, total = 0;
    for (int i = 0; i < op->active; i++)
        total += best[i].weight = expf(best[i].weight - peak);
    for (int i = 0; i < op->active; i++)
        best[i].weight /= total;
}

void cpu_route(struct backend *backend, const struct route_op *op)
{
    cpu_project(backend, &(struct project_op){ op->input, 1, { op->router }, { op->scores }, .scale = 1 });
    cpu_each_row(cpu_of(backend), op->input.rows, choose, op);
}

/* A counting sort of the choices. Expert e gets the slots from starts[e] up to starts[e + 1]; `slots` says where each
 * choice went, and `picks` which row is in each slot. */
static void group(struct cpu *cpu, const struct experts_op *op, int *starts)
{
    const struct choice *choices = (const struct choice *)op->choices;
    int count = op->rows * op->active;
    for (int i = 0; i < count; i++)
        starts[choices[i].expert]++;
    for (int expert = 0; expert < op->experts; expert++)
        starts[expert + 1] += starts[expert];
    for (int i = count - 1; i >= 0; i--) {
        cpu->slots[i] = --starts[choices[i].expert];
        cpu->picks[cpu->slots[i]] = i / op->active;
    }
}

/* One half of every chosen expert: into `hidden`, or from there into `results`. */
static void multiply_all(struct cpu *cpu, const struct experts_op *op, const int *starts, bool down)
{
    int count = 0;
    for (int expert = 0; expert < op->experts; expert++) {
        size_t slot = starts[expert];
        int tokens = starts[expert + 1] - starts[expert];
        if (tokens == 0)
            continue;
        struct mlp mlp = op->shape;
        mlp_place(&mlp, ((struct devmem **)op->table)[expert]);
        float *hidden = (float *)op->hidden + slot * mlp.up.rows,
              *results = (float *)op->results + slot * mlp.down.rows;
        if (down)
            cpu->products[count++] = (struct product){ mlp.down, .x = hidden, .y = results, tokens, 1 };
        else
            cpu->products[count++] =
                (struct product){ mlp.up, mlp.gate, (const float *)op->x, cpu->picks + slot, hidden, tokens, 1 };
    }
    cpu_multiply(cpu, count);
}

static void combine(struct cpu *cpu, const void *context, int row)
{
    const struct experts_op *op = context;
    size_t width = op->shape.down.rows;
    for (int i = row * op->active; i < (row + 1) * op->active; i++)
        cpu->tier->accumulate((float *)op->out + row * width, (const float *)op->results + cpu->slots[i] * width,
                              op->scale * ((const struct choice *)op->choices)[i].weight, (int)width);
}

void cpu_experts(struct backend *backend, const struct experts_op *op)
{
    struct cpu *cpu = cpu_of(backend);
    int starts[MAX_EXPERTS + 1] = { 0 };
    group(cpu, op, starts);
    multiply_all(cpu, op, starts, false);
    multiply_all(cpu, op, starts, true);
    cpu_each_row(cpu, op->rows, combine, op);
}
