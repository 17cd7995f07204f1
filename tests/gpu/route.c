/* Routing. Two experts may change places only if their biased scores are within rounding of each other. */
#include "tests/gpu/tolerance.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One row's routing, computed on the host. */
struct ranking {
    double biased_scores[MAX_EXPERTS];
    double tolerance; /* of any score, with or without its bias */
    bool tied;        /* every score is zero, so no difference can be due to rounding */
};

static void rank(struct rig *rig, const struct op_spec *spec, const struct weights *router,
                 const struct estimate *input, const float *score_bias, struct ranking *ranking)
{
    const struct estimate *scores = estimate_matmul(rig, router, input);
    *ranking = (struct ranking){ .tied = !score_bias };
    for (int i = 0; i < router->shape.rows; i++) {
        double score = scores[i].value;
        ranking->biased_scores[i] =
            spec->routing.sigmoid ? 1 / (1 + exp(-score)) + (score_bias ? score_bias[i] : 0) : score;
        ranking->tolerance = fmax(ranking->tolerance, estimate_tolerance(scores[i], 1, true));
        ranking->tied &= score == 0;
    }
}

static int highest_first(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* Whether the worst group that is kept and the best that is masked are within rounding of each other. */
static bool groups_nearly_tie(const struct routing *routing, const struct ranking *ranking, int experts)
{
    if (routing->topk_groups >= routing->groups)
        return false;
    double sums[MAX_EXPERTS], members[MAX_EXPERTS];
    size_t size = experts / routing->groups;
    for (int group = 0; group < routing->groups; group++) {
        memcpy(members, ranking->biased_scores + group * size, size * sizeof *members);
        qsort(members, size, sizeof *members, highest_first);
        sums[group] = members[0] + members[1];
    }
    qsort(sums, routing->groups, sizeof *sums, highest_first);
    return !ranking->tied && sums[routing->topk_groups - 1] - sums[routing->topk_groups] <= 4 * ranking->tolerance;
}

static bool are_real_and_distinct(const struct choice *choices, int active, int experts)
{
    bool taken[MAX_EXPERTS] = { false };
    for (int i = 0; i < active; i++) {
        if (choices[i].expert < 0 || choices[i].expert >= experts || taken[choices[i].expert])
            return false;
        taken[choices[i].expert] = true;
    }
    return true;
}

static void expect_choices(struct rig *rig, const struct op_spec *spec, const struct ranking *ranking, int row,
                           const struct choice *got, const struct choice *wanted)
{
    int active = spec->routing.active, experts = spec->matrices[0].rows;
    if (!are_real_and_distinct(got, active, experts)) {
        case_fail(rig, "row %d has experts that repeat or do not exist", row);
        return;
    }
    bool same = true;
    for (int i = 0; i < active && !isnan(ranking->biased_scores[0]); i++) {
        if (got[i].expert == wanted[i].expert)
            continue;
        if (groups_nearly_tie(&spec->routing, ranking, experts))
            return;
        double gap = fabs(ranking->biased_scores[got[i].expert] - ranking->biased_scores[wanted[i].expert]);
        if (ranking->tied || !(gap <= 2 * ranking->tolerance))
            case_fail(rig, "choice %d of row %d is %d, not %d", i, row, got[i].expert, wanted[i].expert);
        same = false;
    }

    /* The relative error of a weight, and of the sum that divides it, is at most a score's error. With a score bias,
     * experts that rank equally may differ in weight. */
    double share = expm1(2 * ranking->tolerance) + (experts + 16) * FLT_EPSILON;
    for (int i = 0; i < active && (same || !(spec->has_score_bias || spec->routing.score_scale > 0)); i++)
        expect_near(rig, "weights", row, i, got[i].weight, wanted[i].weight, share * fabsf(wanted[i].weight) + FLT_MIN);
}

static void expect_normed(struct rig *rig, const struct rows *rows)
{
    float *tolerances = pair_download(rig, rows->normed, REFERENCE);
    for (size_t i = 0; i < rows->normed.size / sizeof *tolerances; i++)
        tolerances[i] = (float)(DEVIATIONS * norm_deviation(rows->cols)) * fabsf(tolerances[i]);
    expect_pairs(rig, "normed", rows->normed, rows->cols, tolerances);
}

void check_route(struct rig *rig, const struct op_spec *spec, struct case_params test)
{
    size_t experts = spec->matrices[0].rows, active = spec->routing.active;
    test.in_place = false;
    struct rows rows = rows_new(rig, test, spec->matrices[0].cols, spec->normed, 0);
    if (test.rows > 1 && !test.poisoned) /* for a tie */
        pair_upload(rig, rows.inputs, memset(rows.x, 0, rows.cols * sizeof(float)));
    struct weights router = weights_new(rig, spec->matrices[0], spec->biased, MAX_EXPERTS / PANEL);
    struct buffer_pair score_bias = spec->has_score_bias ? pair_random(rig, experts) : (struct buffer_pair){ 0 };
    struct buffer_pair scores = pair_blank(rig, test.rows * experts * sizeof(float), false);
    struct buffer_pair choices = pair_blank(rig, test.rows * active * sizeof(struct choice), false);
    struct buffer_pair scales = spec->routing.score_scale > 0 ? pair_random(rig, experts) : (struct buffer_pair){ 0 };
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->route(
            rig->backends[side], &(struct route_op){ rows.on[side], router.on[side], spec->routing, score_bias.on[side],
                                                     scores.on[side], choices.on[side], scales.on[side] });

    const struct choice *got = pair_download(rig, choices, SUBJECT), *wanted = pair_download(rig, choices, REFERENCE);
    const float *score_biases = spec->has_score_bias ? pair_download(rig, score_bias, REFERENCE) : NULL;
    for (int row = 0; row < test.rows; row++) {
        size_t kept = rig->bench.buffer_count;
        struct ranking ranking;
        rank(rig, spec, &router, estimate_input(rig, &rows, row), score_biases, &ranking);
        expect_choices(rig, spec, &ranking, row, got + row * active, wanted + row * active);
        clear_after(&rig->bench, kept);
    }
    expect_pairs(rig, "x", rows.inputs, rows.cols, NULL);
    if (spec->normed)
        expect_normed(rig, &rows);
}

static const struct {
    const char *name;
    int experts;
    struct routing routing;
    bool has_score_bias;
} ROUTERS[] = {
    { "lone", 1, { 1, false, false, 1, 1, 1 } },
    { "all", 5, { 5, false, true, 1, 1, 1 } },
    { "softmax", 40, { 8, false, false, 1, 1, 1.5f } },
    { "normalized", 32, { 4, false, true, 1, 1, 1 } },
    { "sigmoid", 67, { 3, true, false, 1, 1, 2.5f } },
    { "score-bias", 256, { 22, true, true, 1, 1, 5 }, true },
    { "groups", 60, { 6, true, true, 5, 2, 1 } },
    { "score-bias-groups", 256, { 8, true, true, 8, 4, 2.5f }, true },
    { "pairs", MAX_EXPERTS, { 33, true, false, MAX_EXPERTS / 2, 40, 1 }, true },
    { "most", MAX_EXPERTS, { MAX_ACTIVE_EXPERTS, false, false, 1, 1, 1 } },
    { "scaled", 24, { 4, false, true, 1, 1, 1, .score_scale = 0.25f } }, /* which also has a scale for each expert */
};

static void router_case(struct rig *rig, size_t index, int count, bool poisoned)
{
    struct bench *bench = &rig->bench;
    if (!case_begin(rig, "route/%s/%d%s", ROUTERS[index].name, count, poisoned ? "-nan" : ""))
        return;
    struct op_spec spec = { .routing = ROUTERS[index].routing, .has_score_bias = ROUTERS[index].has_score_bias };
    spec.matrices[0] = (struct matrix){ random_encoding(bench), ROUTERS[index].experts };
    spec.matrices[0].cols = ONE_OF(bench, 37, 64, 90);
    spec.normed = random_bool(bench);
    spec.biased = count != 2 && random_bool(bench);
    struct case_params test = random_case_params(bench, count);
    test.exact |= count < 9;
    test.poisoned = poisoned;
    check_route(rig, &spec, test);
    case_end(rig);
}

void small_route_cases(struct rig *rig)
{
    static const int more[COUNT(ROUTERS)] = { 33, 65, 64, BATCH_MAX_ROWS, 32, 8, 70, 9, 9, 9, 35 };
    for (size_t i = 0; i < COUNT(ROUTERS); i++) {
        router_case(rig, i, 1, false);
        router_case(rig, i, 2, false);
        router_case(rig, i, more[i], false);
        router_case(rig, i, i % 2 ? 1 : 10, true);
    }
}
