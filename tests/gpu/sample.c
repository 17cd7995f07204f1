/* Sampling, against sample_token(). */
#include "tests/gpu/operands.h"

#include <float.h>
#include <math.h>

/* F32's error in a cumulative probability: an exponent of up to 30 is rounded twice, and the sums round too. */
static const double QUANTILE_ERROR = 64 * FLT_EPSILON;

enum logit_shape { SMOOTH, PEAKED, STEPPED, FLAT, EXTREME, NOT_FINITE, LOGIT_SHAPES };

static int32_t sample_at(struct bench *bench, struct sample_params params, double quantile, const float *logits,
                         int vocabulary)
{
    size_t kept = bench->buffer_count;
    params.quantile = quantile;
    int32_t token =
        sample_token(&params, copy_of(bench, logits, vocabulary), buffer(bench, vocabulary, sizeof(struct scored)));
    clear_after(bench, kept);
    return token;
}

/* Whether some quantile within QUANTILE_ERROR of the row's gives the token. Tokens rise with it, so this bisects. */
static bool is_near_the_quantile(struct bench *bench, struct sample_params params, const float *logits, int vocabulary,
                                 int32_t token)
{
    double low = fmax(params.quantile - QUANTILE_ERROR, 0), high = fmin(params.quantile + QUANTILE_ERROR, 1);
    for (int i = 0; i < 40; i++) {
        double middle = (low + high) / 2;
        int32_t sampled = sample_at(bench, params, middle, logits, vocabulary);
        if (sampled == token)
            return true;
        *(sampled < token ? &low : &high) = middle;
    }
    return false;
}

/* The cutoffs of top_p and min_p may be off by as much as the quantile. */
static bool is_within_rounding(struct bench *bench, struct sample_params params, const float *logits, int vocabulary,
                               int32_t token)
{
    for (int way = -2; way <= 2; way++) {
        struct sample_params moved = params;
        moved.top_p = params.top_p < 1 ? params.top_p + way * QUANTILE_ERROR / 2 : 1;
        moved.min_p = params.min_p * (1 - way * QUANTILE_ERROR / 2);
        if (is_near_the_quantile(bench, moved, logits, vocabulary, token))
            return true;
    }
    return false;
}

static void fill_logits(struct bench *bench, enum logit_shape logit_shape, float *logits, int vocabulary)
{
    for (int i = 0; i < vocabulary; i++) {
        float x = logits[i];
        logits[i] = logit_shape == PEAKED    ? 25 * x * x * x
                    : logit_shape == STEPPED ? roundf(3 * x) /* ties, and zeros of both signs */
                    : logit_shape == FLAT    ? -7
                    : logit_shape == EXTREME ? FLT_MAX * x
                                             : 4 * x;
    }
    if (logit_shape == NOT_FINITE)
        logits[random_below(&bench->seed, vocabulary)] = (float[]){ NAN, INFINITY, -INFINITY }[ONE_OF(bench, 0, 1, 2)];
}

static void add_adjusts(struct bench *bench, struct sample_params *params, int vocabulary)
{
    int wanted = ONE_OF(bench, 0, 0, 1, 50, SAMPLE_MAX_ADJUSTS), count = MIN(wanted, vocabulary);
    struct logit_adjust *adjusts = buffer(bench, count, sizeof *adjusts);
    for (int i = 0; i < count; i++) {
        int room = vocabulary / count;
        adjusts[i].token = i * room + (int)random_below(&bench->seed, room);
        adjusts[i].penalty = (float)ONE_OF(bench, 2, 4, 5) / 4;
        adjusts[i].shift = (float)ONE_OF(bench, -100, -1, 0, 0, 3);
    }
    params->adjusts = adjusts;
    params->adjust_count = count;
}

static struct sample_params random_params(struct bench *bench, int vocabulary)
{
    struct sample_params params = { .valid_tokens = random_bool(bench) ? vocabulary : vocabulary - vocabulary / 7 };
    params.temperature = ONE_OF(bench, 0, 1, 70, 100, 100, 250) / 100.0;
    params.top_k = ONE_OF(bench, 0, 0, 0, 1, 5, 40, 1500, vocabulary + 3);
    params.top_p = ONE_OF(bench, 100, 100, 100, 95, 50, 1) / 100.0;
    params.min_p = ONE_OF(bench, 0, 0, 0, 5, 60) / 100.0;
    params.quantile = ldexp((double)(random_next(&bench->seed) >> 11), -53);
    if (random_below(&bench->seed, 8) == 0)
        params.quantile = random_bool(bench) ? 0 : 1 - DBL_EPSILON / 2;
    add_adjusts(bench, &params, vocabulary);
    return params;
}

void check_sample(struct rig *rig, const struct op_spec *spec, struct case_params test)
{
    struct bench *bench = &rig->bench;
    struct backend *subject = rig->backends[SUBJECT];
    int vocabulary = spec->width;
    size_t count = (size_t)test.rows * vocabulary;
    float *logits = random_floats(bench, count);
    struct sample_params *row_params = buffer(bench, test.rows, sizeof *row_params);
    for (int row = 0; row < test.rows; row++) {
        fill_logits(bench, row % (LOGIT_SHAPES + 2) % LOGIT_SHAPES, logits + (size_t)row * vocabulary, vocabulary);
        row_params[row] = random_params(bench, vocabulary);
    }
    struct buffer_pair given = pair_of(rig, logits, count * sizeof *logits, test.skewed);
    struct buffer_pair tokens = pair_random(rig, test.rows); /* not blank, since all ones would read as -1 */
    subject->sample(subject,
                    &(struct sample_op){ given.on[SUBJECT], test.rows, vocabulary, row_params, tokens.on[SUBJECT] });

    const int32_t *got = pair_download(rig, tokens, SUBJECT);
    const float *left = pair_download(rig, given, SUBJECT);
    for (int row = 0; row < test.rows; row++, logits += vocabulary, left += vocabulary) {
        struct sample_params params = row_params[row];
        bool finite = logits_are_finite(logits, vocabulary);
        int32_t wanted = finite ? sample_at(bench, params, params.quantile, logits, vocabulary) : -1;
        if (got[row] != wanted && !(finite && is_within_rounding(bench, params, logits, vocabulary, got[row])))
            case_fail(rig,
                      "row %d sampled %d, not %d (temperature %g, top_k %d, top_p %g, min_p %g, quantile %.9f, %d "
                      "adjustments)",
                      row, got[row], wanted, params.temperature, params.top_k, params.top_p, params.min_p,
                      params.quantile, params.adjust_count);
        for (int i = 0; i < vocabulary && finite && !params.adjust_count; i++)
            expect_near(rig, "logits", row, i, left[i], logits[i], 0);
    }
}

void small_sample_cases(struct rig *rig)
{
    static const int shapes[][2] = { { 8, 1 },     { 24, 2 },    { 64, 33 },   { 100, 300 },         { 40, 1025 },
                                     { 24, 4099 }, { 1, 50257 }, { 8, 20000 }, { BATCH_MAX_ROWS, 7 } };
    for (size_t i = 0; i < COUNT(shapes) && rig_has_gpu(rig); i++) {
        if (!case_begin(rig, "sample/%dx%d", shapes[i][0], shapes[i][1]))
            continue;
        check_sample(rig, &(struct op_spec){ .width = shapes[i][1] },
                     (struct case_params){ shapes[i][0], .skewed = i % 2 });
        case_end(rig);
    }
}
