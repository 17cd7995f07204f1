/* Sampling, against draw_token(). */
#include "tests/gpu/operands.h"

#include <float.h>
#include <math.h>

/* How far F32 may move a share of the probability: an exponent of up to 30 is rounded twice, and sums round too. */
static const double DOUBT = 64 * FLT_EPSILON;

enum scenery { SMOOTH, PEAKED, STEPPED, FLAT, EXTREME, NOT_FINITE, SCENERIES };

static int32_t draw_at(struct bench *bench, struct draw draw, double point, const float *logits, int vocabulary)
{
    size_t kept = bench->buffer_count;
    draw.point = point;
    int32_t token =
        draw_token(&draw, copy_of(bench, logits, vocabulary), buffer(bench, vocabulary, sizeof(struct scored)));
    clear_after(bench, kept);
    return token;
}

/* Whether a lot within DOUBT of the draw's own gives the token. Later lots give later tokens, so it can be bisected. */
static bool is_near_the_lot(struct bench *bench, struct draw draw, const float *logits, int vocabulary, int32_t token)
{
    double low = fmax(draw.point - DOUBT, 0), high = fmin(draw.point + DOUBT, 1);
    for (int i = 0; i < 40; i++) {
        double middle = (low + high) / 2;
        int32_t drawn = draw_at(bench, draw, middle, logits, vocabulary);
        if (drawn == token)
            return true;
        *(drawn < token ? &low : &high) = middle;
    }
    return false;
}

/* The edges that top_p and min_p set are as much in doubt as the lot. */
static bool is_within_rounding(struct bench *bench, struct draw draw, const float *logits, int vocabulary,
                               int32_t token)
{
    for (int way = -2; way <= 2; way++) {
        struct draw moved = draw;
        moved.top_p = draw.top_p < 1 ? draw.top_p + way * DOUBT / 2 : 1;
        moved.min_p = draw.min_p * (1 - way * DOUBT / 2);
        if (is_near_the_lot(bench, moved, logits, vocabulary, token))
            return true;
    }
    return false;
}

static void fill_logits(struct bench *bench, enum scenery scenery, float *logits, int vocabulary)
{
    for (int i = 0; i < vocabulary; i++) {
        float x = logits[i];
        logits[i] = scenery == PEAKED    ? 25 * x * x * x
                    : scenery == STEPPED ? roundf(3 * x) /* ties, and zeros of both signs */
                    : scenery == FLAT    ? -7
                    : scenery == EXTREME ? FLT_MAX * x
                                         : 4 * x;
    }
    if (scenery == NOT_FINITE)
        logits[random_below(&bench->seed, vocabulary)] = (float[]){ NAN, INFINITY, -INFINITY }[ONE_OF(bench, 0, 1, 2)];
}

static void add_tweaks(struct bench *bench, struct draw *draw, int vocabulary)
{
    int wanted = ONE_OF(bench, 0, 0, 1, 50, SAMPLE_MAX_TWEAKS), count = MIN(wanted, vocabulary);
    struct tweak *tweaks = buffer(bench, count, sizeof *tweaks);
    for (int i = 0; i < count; i++) {
        int room = vocabulary / count;
        tweaks[i].token = i * room + (int)random_below(&bench->seed, room);
        tweaks[i].damping = (float)ONE_OF(bench, 2, 4, 5) / 4;
        tweaks[i].shift = (float)ONE_OF(bench, -100, -1, 0, 0, 3);
    }
    draw->tweaks = tweaks;
    draw->tweak_count = count;
}

static struct draw random_draw(struct bench *bench, int vocabulary)
{
    struct draw draw = { .drawable = toss(bench) ? vocabulary : vocabulary - vocabulary / 7 };
    draw.temperature = ONE_OF(bench, 0, 1, 70, 100, 100, 250) / 100.0;
    draw.top_k = ONE_OF(bench, 0, 0, 0, 1, 5, 40, 1500, vocabulary + 3);
    draw.top_p = ONE_OF(bench, 100, 100, 100, 95, 50, 1) / 100.0;
    draw.min_p = ONE_OF(bench, 0, 0, 0, 5, 60) / 100.0;
    draw.point = ldexp((double)(random_next(&bench->seed) >> 11), -53);
    if (random_below(&bench->seed, 8) == 0)
        draw.point = toss(bench) ? 0 : 1 - DBL_EPSILON / 2;
    add_tweaks(bench, &draw, vocabulary);
    return draw;
}

void check_sample(struct rig *rig, const struct piece *piece, struct trial trial)
{
    struct bench *bench = &rig->bench;
    struct backend *subject = rig->backends[SUBJECT];
    int vocabulary = piece->width;
    size_t count = (size_t)trial.rows * vocabulary;
    float *logits = random_floats(bench, count);
    struct draw *draws = buffer(bench, trial.rows, sizeof *draws);
    for (int row = 0; row < trial.rows; row++) {
        fill_logits(bench, row % (SCENERIES + 2) % SCENERIES, logits + (size_t)row * vocabulary, vocabulary);
        draws[row] = random_draw(bench, vocabulary);
    }
    struct twin given = twin_of(rig, logits, count * sizeof *logits, trial.skewed);
    struct twin tokens = twin_random(rig, trial.rows); /* since all ones would be -1 */
    subject->sample(subject,
                    &(struct sample_op){ given.on[SUBJECT], trial.rows, vocabulary, draws, tokens.on[SUBJECT] });

    const int32_t *got = twin_download(rig, tokens, SUBJECT);
    const float *left = twin_download(rig, given, SUBJECT);
    for (int row = 0; row < trial.rows; row++, logits += vocabulary, left += vocabulary) {
        struct draw draw = draws[row];
        bool finite = logits_are_finite(logits, vocabulary);
        int32_t wanted = finite ? draw_at(bench, draw, draw.point, logits, vocabulary) : -1;
        if (got[row] != wanted && !(finite && is_within_rounding(bench, draw, logits, vocabulary, got[row])))
            case_fail(rig, "row %d drew %d, not %d (temperature %g, top_k %d, top_p %g, min_p %g, lot %.9f, %d tweaks)",
                      row, got[row], wanted, draw.temperature, draw.top_k, draw.top_p, draw.min_p, draw.point,
                      draw.tweak_count);
        for (int i = 0; i < vocabulary && finite && !draw.tweak_count; i++)
            expect_near(rig, "logits", row, i, left[i], logits[i], 0);
    }
}

void small_sample_cases(struct rig *rig)
{
    static const int shapes[][2] = { { 8, 1 },     { 24, 2 },    { 64, 33 },   { 100, 300 },         { 40, 1025 },
                                     { 24, 4099 }, { 1, 50257 }, { 8, 20000 }, { BATCH_MAX_ROWS, 7 } };
    for (size_t i = 0; i < COUNT(shapes) && rig_has_card(rig); i++) {
        if (!case_begin(rig, "sample/%dx%d", shapes[i][0], shapes[i][1]))
            continue;
        check_sample(rig, &(struct piece){ .width = shapes[i][1] }, (struct trial){ shapes[i][0], .skewed = i % 2 });
        case_end(rig);
    }
}
