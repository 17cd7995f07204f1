/* Runs the chosen experts, with each expert's tokens in one matmul. */
#include "kernels/cpu/ops.h"

#include <string.h>

/* A counting sort of the choices. Expert e gets the slots from starts[e] up to starts[e + 1]; `slots` says where each
 * choice went, and `picks` which row is in each slot. */
static void group(struct cpu *cpu, const struct experts_op *op, int *starts)
{
    const struct choice *choices = (const struct choice *)op->choices;
    int count = op->input.rows * op->active;
    for (int i = 0; i < count; i++)
        starts[choices[i].expert]++;
    for (int expert = 0; expert < op->experts; expert++)
        starts[expert + 1] += starts[expert];
    for (int i = count - 1; i >= 0; i--) {
        cpu->slots[i] = --starts[choices[i].expert];
        cpu->picks[cpu->slots[i]] = i / op->active;
    }
}

/* Runs the chosen experts' gate and up matrices into `hidden`, or their down matrices from there into `results`. */
static void multiply_all(struct cpu *cpu, const struct experts_op *op, const int *starts, bool down)
{
    struct devmem *const *table = (struct devmem *const *)op->table;
    struct input from_hidden = { op->hidden, 0, op->input.workspace };
    for (int expert = 0; expert < op->experts; expert++)
        from_hidden.rows += table[expert] ? starts[expert + 1] - starts[expert] : 0;
    struct operand in = down ? cpu_prepare(cpu, &from_hidden, &op->shape.down, 1)
                             : cpu_prepare(cpu, &op->input, (struct matrix[]){ op->shape.up, op->shape.gate }, 2);
    int count = 0;
    size_t row = 0; /* of `hidden`, which holds only the experts that this call runs */
    for (int expert = 0; expert < op->experts; expert++) {
        size_t slot = starts[expert];
        int tokens = starts[expert + 1] - starts[expert];
        if (tokens == 0 || !table[expert])
            continue;
        struct mlp_weights mlp = op->shape;
        mlp_place(&mlp, table[expert]);
        float *hidden = (float *)op->hidden + row * mlp.up.rows, *results = (float *)op->results + slot * mlp.down.rows;
        struct operand own = { hidden, in.q8 ? in.q8 + row * howmany(mlp.down.cols, STEP) : NULL };
        if (down)
            cpu->matmuls[count++] = (struct matmul){ mlp.down, .in = own, .y = results, tokens, 1 };
        else
            cpu->matmuls[count++] =
                (struct matmul){ mlp.up, mlp.gate, mlp.activation, in, cpu->picks + slot, hidden, tokens, 1 };
        row += tokens;
    }
    cpu_run_matmuls(cpu, count);
}

static void combine(struct cpu *cpu, const void *context, int row)
{
    const struct experts_op *op = context;
    size_t width = op->shape.down.rows;
    if (!op->add)
        memset((float *)op->out + row * width, 0, width * sizeof(float));
    for (int i = row * op->active; i < (row + 1) * op->active; i++)
        cpu->isa->accumulate((float *)op->out + row * width, (const float *)op->results + cpu->slots[i] * width,
                             op->scale * ((const struct choice *)op->choices)[i].weight, (int)width);
}

void cpu_experts(struct backend *backend, const struct experts_op *op)
{
    struct cpu *cpu = cpu_of(backend);
    int starts[MAX_EXPERTS + 1] = { 0 };
    group(cpu, op, starts);
    multiply_all(cpu, op, starts, false);
    multiply_all(cpu, op, starts, true);
    if (op->out)
        cpu_each_row(cpu, op->input.rows, combine, op);
}
