/* Routing. Two experts may change places only if their merits are within rounding of each other. */
#include "tests/gpu/tolerance.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One row, as the host works it out. */
struct ranking {
    double merits[MAX_EXPERTS];
    double slack; /* of any score, and so of any merit */
    bool tied;    /* every score is zero, so that rounding excuses nothing */
};

static void rank(struct rig *rig, const struct piece *piece, const struct weights *router, const struct estimate *input,
                 const float *favour, struct ranking *ranking)
{
    const struct estimate *scores = estimate_product(rig, router, input);
    *ranking = (struct ranking){ .tied = !favour };
    for (int i = 0; i < router->shape.rows; i++) {
        double score = scores[i].value;
        ranking->merits[i] = piece->routing.sigmoid ? 1 / (1 + exp(-score)) + (favour ? favour[i] : 0) : score;
        ranking->slack = fmax(ranking->slack, estimate_slack(scores[i], 1, true));
        ranking->tied &= score == 0;
    }
}

static int highest_first(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* Whether the last group that is open and the first that is closed are too near to call. */
static bool groups_are_in_doubt(const struct routing *routing, const struct ranking *ranking, int experts)
{
    if (routing->open_groups >= routing->groups)
        return false;
    double sums[MAX_EXPERTS], members[MAX_EXPERTS];
    size_t size = experts / routing->groups;
    for (int group = 0; group < routing->groups; group++) {
        memcpy(members, ranking->merits + group * size, size * sizeof *members);
        qsort(members, size, sizeof *members, highest_first);
        sums[group] = members[0] + members[1];
    }
    qsort(sums, routing->groups, sizeof *sums, highest_first);
    return !ranking->tied && sums[routing->open_groups - 1] - sums[routing->open_groups] <= 4 * ranking->slack;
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

static void expect_choices(struct rig *rig, const struct piece *piece, const struct ranking *ranking, int row,
                           const struct choice *got, const struct choice *wanted)
{
    int active = piece->routing.active, experts = piece->matrices[0].rows;
    if (!are_real_and_distinct(got, active, experts)) {
        case_fail(rig, "row %d has experts that repeat or do not exist", row);
        return;
    }
    bool same = true;
    for (int i = 0; i < active && !isnan(ranking->merits[0]); i++) {
        if (got[i].expert == wanted[i].expert)
            continue;
        if (groups_are_in_doubt(&piece->routing, ranking, experts))
            return;
        double gap = fabs(ranking->merits[got[i].expert] - ranking->merits[wanted[i].expert]);
        if (ranking->tied || !(gap <= 2 * ranking->slack))
            case_fail(rig, "choice %d of row %d is %d, not %d", i, row, got[i].expert, wanted[i].expert);
        same = false;
    }

    /* A weight and the sum that divides it each move, relatively, by no more than a score does. With favours, experts
     * of equal merit may differ in weight. */
    double share = expm1(2 * ranking->slack) + (experts + 16) * FLT_EPSILON;
    for (int i = 0; i < active && (same || !piece->favoured); i++)
        expect_near(rig, "weights", row, i, got[i].weight, wanted[i].weight, share * wanted[i].weight + FLT_MIN);
}

static void expect_normed(struct rig *rig, const struct rows *rows)
{
    float *slacks = twin_download(rig, rows->normed, REFERENCE);
    for (size_t i = 0; i < rows->normed.size / sizeof *slacks; i++)
        slacks[i] = (float)(DEVIATIONS * norm_deviation(rows->cols)) * fabsf(slacks[i]);
    expect_twins(rig, "normed", rows->normed, rows->cols, slacks);
}

void check_route(struct rig *rig, const struct piece *piece, struct trial trial)
{
    size_t experts = piece->matrices[0].rows, active = piece->routing.active;
    trial.in_place = false;
    struct rows rows = rows_new(rig, trial, piece->matrices[0].cols, piece->normed, 0);
    if (trial.rows > 1 && !trial.poisoned) /* for a tie */
        twin_upload(rig, rows.inputs, memset(rows.x, 0, rows.cols * sizeof(float)));
    struct weights router = weights_new(rig, piece->matrices[0], piece->biased, MAX_EXPERTS / PANEL);
    struct twin favour = piece->favoured ? twin_random(rig, experts) : (struct twin){ 0 };
    struct twin scores = twin_blank(rig, trial.rows * experts * sizeof(float), false);
    struct twin choices = twin_blank(rig, trial.rows * active * sizeof(struct choice), false);
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->route(rig->backends[side],
                                   &(struct route_op){ rows.on[side], router.on[side], piece->routing, favour.on[side],
                                                       scores.on[side], choices.on[side] });

    const struct choice *got = twin_download(rig, choices, SUBJECT), *wanted = twin_download(rig, choices, REFERENCE);
    const float *favours = piece->favoured ? twin_download(rig, favour, REFERENCE) : NULL;
    for (int row = 0; row < trial.rows; row++) {
        size_t kept = rig->bench.buffer_count;
        struct ranking ranking;
        rank(rig, piece, &router, estimate_input(rig, &rows, row), favours, &ranking);
        expect_choices(rig, piece, &ranking, row, got + row * active, wanted + row * active);
        clear_after(&rig->bench, kept);
    }
    expect_twins(rig, "x", rows.inputs, rows.cols, NULL);
    if (piece->normed)
        expect_normed(rig, &rows);
}

static const struct {
    const char *name;
    int experts;
    struct routing routing;
    bool favoured;
} ROUTERS[] = {
    { "lone", 1, { 1, false, false, 1, 1, 1 } },
    { "all", 5, { 5, false, true, 1, 1, 1 } },
    { "softmax", 40, { 8, false, false, 1, 1, 1.5f } },
    { "normalized", 32, { 4, false, true, 1, 1, 1 } },
    { "sigmoid", 67, { 3, true, false, 1, 1, 2.5f } },
    { "favoured", 256, { 22, true, true, 1, 1, 5 }, true },
    { "groups", 60, { 6, true, true, 5, 2, 1 } },
    { "favoured-groups", 256, { 8, true, true, 8, 4, 2.5f }, true },
    { "pairs", MAX_EXPERTS, { 33, true, false, MAX_EXPERTS / 2, 40, 1 }, true },
    { "most", MAX_EXPERTS, { MAX_ACTIVE_EXPERTS, false, false, 1, 1, 1 } },
};

static void router_case(struct rig *rig, size_t index, int count, bool poisoned)
{
    struct bench *bench = &rig->bench;
    if (!case_begin(rig, "route/%s/%d%s", ROUTERS[index].name, count, poisoned ? "-nan" : ""))
        return;
    struct piece piece = { .routing = ROUTERS[index].routing, .favoured = ROUTERS[index].favoured };
    piece.matrices[0] = (struct matrix){ random_encoding(bench), ROUTERS[index].experts };
    piece.matrices[0].cols = ONE_OF(bench, 37, 64, 90);
    piece.normed = toss(bench);
    piece.biased = count != 2 && toss(bench);
    struct trial trial = random_trial(bench, count);
    trial.exact |= count < 9;
    trial.poisoned = poisoned;
    check_route(rig, &piece, trial);
    case_end(rig);
}

void small_route_cases(struct rig *rig)
{
    static const int more[COUNT(ROUTERS)] = { 33, 65, 64, BATCH_MAX_ROWS, 32, 8, 70, 9, 9, 9 };
    for (size_t i = 0; i < COUNT(ROUTERS); i++) {
        router_case(rig, i, 1, false);
        router_case(rig, i, 2, false);
        router_case(rig, i, more[i], false);
        router_case(rig, i, i % 2 ? 1 : 10, true);
    }
}
