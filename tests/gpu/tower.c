/* What only the image and audio encoders use: LayerNorm, GELU, sums of rows, and attention with lookahead. */
#include "tests/gpu/attention.h"
#include "tests/gpu/tolerance.h"

#include <float.h>
#include <limits.h>
#include <math.h>

enum { GAINED = 1, BIASED = 2, CENTERED = 4, LAYER_NORM = GAINED | BIASED | CENTERED };

/* Rows of several magnitudes. For LayerNorm, every other row has a mean so large that F32 holds it only to 0.03. */
static float *stream_rows(struct bench *bench, int rows, size_t width, bool centered)
{
    float *x = random_floats(bench, rows * width);
    for (size_t i = 0; i < rows * width; i++)
        x[i] = ldexpf(x[i], (int)(i / width % 5 * 3)) + (centered && i / width % 2 == 0 ? 4e5f : 0);
    return x;
}

static void normalize_case(struct rig *rig, const char *group, struct case_params test, int width, int form)
{
    if (!case_begin(rig, "%s/normalize/%dx%d%s%s%s%s", group, test.rows, width, form & GAINED ? "-gain" : "",
                    form & BIASED ? "-bias" : "", form & CENTERED ? "-centred" : "", test.poisoned ? "-nan" : ""))
        return;
    size_t count = (size_t)test.rows * width;
    float *values = stream_rows(&rig->bench, test.rows, width, form & CENTERED);
    if ((rig->nan_expected = test.poisoned))
        values[random_below(&rig->bench.seed, count)] = NAN;
    struct buffer_pair x = pair_of(rig, values, count * sizeof(float), test.skewed), none = { 0 };
    struct buffer_pair out = test.in_place ? x : pair_blank(rig, x.size, test.skewed);
    struct buffer_pair gain = form & GAINED ? pair_random(rig, width) : none,
                       bias = form & BIASED ? pair_random(rig, width) : none;
    for (int side = 0; side < SIDES; side++) {
        struct normalize_op op = { x.on[side],    out.on[side],   test.rows, width, { gain.on[side], 0.05f },
                                   bias.on[side], form & CENTERED };
        rig->backends[side]->normalize(rig->backends[side], &op);
    }

    /* Errors go with the size of the deviations, which a norm makes 1, and not with that of the mean. */
    float *tolerances = pair_download(rig, out, REFERENCE);
    for (size_t i = 0; i < count; i++) {
        double size = form & GAINED ? 1 : ldexp(1, (int)(i / width % 5 * 3));
        tolerances[i] = (float)(DEVIATIONS * norm_deviation(width) * (fabsf(tolerances[i]) + size));
    }
    expect_pairs(rig, "out", out, width, tolerances);
    if (!test.in_place)
        expect_pairs(rig, "x", x, width, NULL);
    case_end(rig);
}

static void lookup_cases(struct rig *rig, const char *group, int rows, int width)
{
    for (int form = 1; form < 4; form++) {
        struct op_spec spec = { .weighted = form & 1, .add = form & 2 };
        if (!case_begin(rig, "%s/embed/%dx%d%s%s", group, rows, width, spec.weighted ? "-weighted" : "",
                        spec.add ? "-add" : ""))
            continue;
        spec.matrices[0] = (struct matrix){ random_encoding(&rig->bench), 37, width };
        check_embed(rig, &spec, random_case_params(&rig->bench, rows));
        case_end(rig);
    }
    if (case_begin(rig, "%s/gather/%dx%d-add", group, rows, width)) {
        check_gather(rig, &(struct op_spec){ .width = width, .add = true }, random_case_params(&rig->bench, rows));
        case_end(rig);
    }
}

static void gelu_cases(struct rig *rig, const char *group, int rows, int width, int inner)
{
    struct encoding bf16 = { ELEMENT_BF16 };
    struct case_params test = { rows, .exact = true };
    struct op_spec spec = { .biased = true, .add = rows % 2, .activation = { ACTIVATION_GELU } };
    if (case_begin(rig, "%s/matmul/%dx%dx%d-gelu", group, rows, inner, width)) {
        spec.matrices[0] = (struct matrix){ bf16, inner, width };
        spec.matrices[1] = (struct matrix){ random_encoding(&rig->bench), 19, width };
        check_matmul(rig, &spec, test);
        case_end(rig);
    }
    if (case_begin(rig, "%s/mlp/%dx%dx%d-gelu", group, rows, inner, width)) {
        spec.matrices[GATE] = (struct matrix){ 0 };
        spec.matrices[UP] = (struct matrix){ bf16, inner, width };
        spec.matrices[DOWN] = (struct matrix){ bf16, width, inner };
        check_mlp(rig, &spec, test);
        case_end(rig);
    }
}

/* Stores a sequence of `length` and one of 3. Then they attend, `rows` at a time, from the first one's start, middle
 * and end. Only its last `rows` or so are distinct; the rest repeat a few pages. */
static void whole_case(struct rig *rig, const char *group, const struct op_spec *spec, int rows, int length)
{
    if (!case_begin(rig, "%s/attend/%s/%d-of-%d", group, spec->name, rows, length))
        return;
    int skipped = spec->window ? 0 : MAX(length - rows, 0) / PAGE_POSITIONS * PAGE_POSITIONS;
    int most = MAX(rows, PAGE_POSITIONS), other = rows + 3 <= BATCH_MAX_ROWS ? 3 : 0;
    struct attention *attention =
        attention_new(rig, spec, (struct case_params){ most + other, .skewed = random_bool(&rig->bench) }, length);
    attention_set_pass(attention, STORING);
    attention_skip(attention, 0, skipped);
    for (int at = skipped; at < length; at += most) {
        attention_prepare(attention, (int[]){ MIN(most, length - at), at == skipped ? other : 0 }, 2);
        attention_enqueue(attention);
    }

    attention_set_pass(attention, ATTENDING);
    for (int half = 0; half <= 2; half++) {
        attention_rewind(attention, 0, (length - rows) * half / 2);
        attention_rewind(attention, 1, 0);
        attention_prepare(attention, (int[]){ rows, other }, 2);
        attention_enqueue(attention);
        attention_expect(attention);
    }
    case_end(rig);
}

/* Sequences that are stored whole by the call in which they attend. */
static void short_case(struct rig *rig, const char *group, const struct op_spec *spec, int count, int length)
{
    if (!case_begin(rig, "%s/attend/%s/%dx%d", group, spec->name, count, length))
        return;
    int rows[SEQUENCES];
    for (int i = 0; i < count; i++)
        rows[i] = length;
    struct attention *attention = attention_new(rig, spec, (struct case_params){ count * length }, length);
    attention_prepare(attention, rows, count);
    attention_enqueue(attention);
    attention_expect(attention);
    case_end(rig);
}

void small_tower_cases(struct rig *rig)
{
    static const int widths[] = { 1, 31, 257, 1280, 77, 2, 1027, 32768 };
    for (int form = 0; form <= LAYER_NORM; form++)
        normalize_case(rig, "tower",
                       (struct case_params){ 2 + form % 4, .skewed = form % 2, .in_place = form % 3 == 1 },
                       widths[form], form);
    normalize_case(rig, "tower", (struct case_params){ BATCH_MAX_ROWS }, 13, LAYER_NORM);
    normalize_case(rig, "tower", (struct case_params){ 3, .poisoned = true }, 300, GAINED);
    normalize_case(rig, "tower", (struct case_params){ 3, .poisoned = true }, 300, LAYER_NORM);
    lookup_cases(rig, "tower", 3, 545);
    lookup_cases(rig, "tower", BATCH_MAX_ROWS, 13);
    gelu_cases(rig, "tower", 3, 70, 75);
    gelu_cases(rig, "tower", 70, 45, 41);

    static const struct op_spec blocks[] = {
        { "patches", .heads = { 2, 2, 80, 80 }, .rotary = 80, .lookahead = INT_MAX, .has_pos2d = true },
        { "band", .heads = { 4, 1, 64, 64 }, .rotary = 64, .window = 65, .lookahead = 64, .sinks = true,
          .has_pos2d = true },
        { "ragged", .heads = { 3, 1, 70, 90 }, .rotary = 10, .normed = true, .lookahead = 5, .has_pos2d = true },
        { "bidirectional", .heads = { 1, 1, 22, 13 }, .rotary = 22, .window = 3, .lookahead = INT_MAX, .sinks = true },
    };
    for (const struct op_spec *block = blocks; block < blocks + COUNT(blocks); block++) {
        whole_case(rig, "tower", block, 70, 203);
        whole_case(rig, "tower", block, 5, 601);
        short_case(rig, "tower", block, 2, 37);
    }
    whole_case(rig, "tower", &blocks[0], 33, 1100);
    short_case(rig, "tower",
               &(struct op_spec){ "groups", .heads = { 2, 2, 16, 16 }, .rotary = 16, .lookahead = INT_MAX }, SEQUENCES,
               4);
}

void wide_tower_cases(struct rig *rig, bool quick)
{
    static const struct op_spec blocks[] = {
        { "patches", .heads = { 16, 16, 80, 80 }, .rotary = 80, .lookahead = INT_MAX, .has_pos2d = true },
        { "whole", .heads = { 32, 8, 64, 64 }, .rotary = 64, .lookahead = INT_MAX, .has_pos2d = true },
        { "band", .heads = { 32, 8, 64, 64 }, .rotary = 64, .window = 65, .lookahead = 64, .sinks = true,
          .has_pos2d = true },
    };
    int rows = quick ? 33 : BATCH_MAX_ROWS;
    normalize_case(rig, "towers", (struct case_params){ rows }, 1280, LAYER_NORM);
    normalize_case(rig, "towers", (struct case_params){ rows, .in_place = true }, 32768, LAYER_NORM);
    lookup_cases(rig, "towers", rows, 32768);
    gelu_cases(rig, "towers", quick ? 33 : 70, 1280, quick ? 270 : 5120);
    for (const struct op_spec *block = blocks; block < blocks + COUNT(blocks); block++)
        whole_case(rig, "towers", block, rows, 540);
    whole_case(rig, "towers", &blocks[0], quick ? 1 : 33, quick ? 4095 : 32767);
    short_case(rig, "towers", &blocks[1], quick ? 16 : SEQUENCES, 4);
}
