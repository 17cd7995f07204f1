/* The MoE router: chooses each row's experts. */
#include "kernels/cpu/ops.h"

#include <math.h>

/* Finds the `wanted` highest values by an insertion sort, which yields distinct indices even if some are NaN. */
static void find_best(const float *values, int count, int wanted, struct choice *best)
{
    for (int i = 0; i < count; i++) {
        int at = MIN(i, wanted);
        for (; at > 0 && values[i] > best[at - 1].weight; at--)
            if (at < wanted)
                best[at] = best[at - 1];
        if (at < wanted)
            best[at] = (struct choice){ i, values[i] };
    }
}

static void mask_groups(const struct routing *routing, float *biased_scores, int experts)
{
    int size = experts / routing->groups;
    float sums[MAX_EXPERTS / 2] = { 0 };
    struct choice ranked[MAX_EXPERTS / 2] = { { 0 } };
    for (int group = 0; group < routing->groups; group++) {
        struct choice two[2] = { { 0 } };
        find_best(biased_scores + group * size, size, 2, two);
        sums[group] = two[0].weight + two[1].weight;
    }
    find_best(sums, routing->groups, routing->groups, ranked);
    for (int rank = routing->topk_groups; rank < routing->groups; rank++)
        for (int i = 0; i < size; i++)
            biased_scores[ranked[rank].expert * size + i] = -INFINITY;
}

/* This and choose_by_softmax() return the divisor of the chosen weights, for routing that does not normalize them. */

static float choose_by_sigmoid(const struct route_op *op, float *scores, struct choice *best)
{
    float biased_scores[MAX_EXPERTS] = { 0 };
    for (int i = 0; i < op->router.rows; i++) {
        scores[i] = 1 / (1 + expf(-scores[i]));
        biased_scores[i] = scores[i] + (op->score_bias ? ((const float *)op->score_bias)[i] : 0);
    }
    if (op->routing.topk_groups < op->routing.groups)
        mask_groups(&op->routing, biased_scores, op->router.rows);
    find_best(biased_scores, op->router.rows, op->routing.active, best);
    for (int i = 0; i < op->routing.active; i++)
        best[i].weight = scores[best[i].expert];
    return 1;
}

static float choose_by_softmax(const struct route_op *op, const float *scores, struct choice *best)
{
    find_best(scores, op->router.rows, op->routing.active, best);
    float peak = best[0].weight, total = 0;
    for (int i = 0; i < op->routing.active; i++)
        best[i].weight = expf(best[i].weight - peak);
    for (int i = 0; i < op->router.rows && !op->routing.normalize; i++)
        total += expf(scores[i] - peak);
    return total;
}

static void choose(struct cpu *cpu, const void *context, int row)
{
    (void)cpu;
    const struct route_op *op = context;
    const struct routing *routing = &op->routing;
    float *scores = (float *)op->scores + (size_t)row * op->router.rows;
    struct choice *best = (struct choice *)op->choices + (size_t)row * routing->active;
    float total = routing->sigmoid ? choose_by_sigmoid(op, scores, best) : choose_by_softmax(op, scores, best);
    if (routing->normalize) {
        total = 1e-20f;
        for (int i = 0; i < routing->active; i++)
            total += best[i].weight;
    }
    const float *scales = (const float *)op->expert_scales;
    for (int i = 0; i < routing->active; i++)
        best[i].weight = best[i].weight / total * routing->scale * (scales ? scales[best[i].expert] : 1);
}

void cpu_route(struct backend *backend, const struct route_op *op)
{
    cpu_matmul(backend,
               &(struct matmul_op){ op->input, 1, { op->router }, { op->scores }, op->routing.score_scale ?: 1 });
    cpu_each_row(cpu_of(backend), op->input.rows, choose, op);
}
