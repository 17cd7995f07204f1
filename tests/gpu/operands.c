#include "tests/gpu/operands.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

struct weights weights_fill(struct bench *bench, struct matrix matrix, int distinct_panels)
{
    int panels = howmany(matrix.rows, PANEL), distinct_rows = MIN(matrix.rows, distinct_panels * PANEL);
    struct weights weights = { .shape = { matrix.encoding, matrix.rows, matrix.cols } };
    weights.distinct = random_matrix(bench, (struct matrix){ matrix.encoding, distinct_rows, matrix.cols }, false);
    for (size_t i = 0; i < (size_t)distinct_rows * matrix.cols; i++)
        weights.largest = fmaxf(weights.largest, fabsf(weights.distinct.values[i]));

    int *sources = buffer(bench, panels, sizeof *sources);
    size_t size = panel_bytes(matrix.encoding, matrix.cols);
    for (int panel = 0; panel < panels; panel++) {
        sources[panel] = panel < distinct_panels ? panel : (int)random_below(&bench->seed, distinct_panels);
        memcpy(devmem_at(matrix.panels, panel * size), devmem_at(weights.distinct.matrix.panels, sources[panel] * size),
               size);
    }
    if (matrix.encoding.permuted)
        memcpy(matrix_order(&matrix), matrix_order(&weights.distinct.matrix),
               encoding_order_bytes(matrix.encoding, matrix.cols));
    weights.sources = sources;
    if (matrix.bias) {
        weights.bias = random_floats(bench, matrix.rows);
        memcpy(matrix.bias, weights.bias, matrix.rows * sizeof(float));
    }
    return weights;
}

struct weights weights_new(struct rig *rig, struct matrix shape, bool biased, int distinct_panels)
{
    if (!shape.rows)
        return (struct weights){ 0 };
    size_t size = encoding_packed_bytes(shape.encoding, shape.rows, shape.cols), bias_size = shape.rows * sizeof(float);
    shape.panels = buffer(&rig->bench, size, 1);
    shape.bias = biased ? buffer(&rig->bench, bias_size, 1) : NULL;
    struct weights weights = weights_fill(&rig->bench, shape, distinct_panels);
    struct buffer_pair panels = pair_of_weights(rig, shape.panels, size);
    struct buffer_pair bias = biased ? pair_of_weights(rig, shape.bias, bias_size) : (struct buffer_pair){ 0 };
    for (int side = 0; side < SIDES; side++)
        weights.on[side] = (struct matrix){ shape.encoding, shape.rows, shape.cols, panels.on[side], bias.on[side] };
    return weights;
}

struct label encoding_label(struct encoding encoding)
{
    static const char *const names[ELEMENT_COUNT] = { "f32",    "f16",  "bf16",   "e4m3",   "e8m0", "e2m1",   "curve4",
                                                      "table4", "u2",   "u3",     "u4",     "u5",   "u6",     "u8",
                                                      "iq1s",   "iq1m", "iq2xxs", "iq2xs",  "iq2s", "iq3xxs", "iq3s",
                                                      "tq1",    "q1",   "i8",     "nibbles" };
    struct label label;
    char group[16] = "";
    if (encoding.group)
        snprintf(group, sizeof group, ".%sx%d", names[encoding.scales], encoding.group);
    snprintf(label.text, sizeof label.text, "%s%s%s%s%s", names[encoding.values], group,
             encoding.zero && encoding.scales == ELEMENT_F16 ? ".zero" : "", encoding.row_scales ? ".row" : "",
             encoding.permuted ? ".permuted" : "");
    return label;
}

float to_bf16(float value)
{
    return element_value(ELEMENT_BF16, &(uint16_t){ bf16_from_float(value) }, 0);
}

static float *random_factors(struct bench *bench, size_t count, int exponent, bool exact)
{
    float *values = random_floats(bench, count);
    for (size_t i = 0; i < count; i++)
        values[i] = ldexpf(exact ? to_bf16(values[i]) : values[i], exponent);
    return values;
}

/* Rows of several magnitudes. All values of an exact row are the same power of two, which a norm turns into 1. */
static float *rows_to_normalize(struct bench *bench, struct case_params test, size_t cols)
{
    float *x = random_floats(bench, test.rows * cols);
    for (size_t i = 0; i < test.rows * cols; i++)
        x[i] = ldexpf(test.exact ? copysignf(1, x[i]) : x[i], (int)((i / cols + 1) % 5));
    return x;
}

struct rows rows_new(struct rig *rig, struct case_params test, int cols, bool normed, size_t hidden_workspace)
{
    struct bench *bench = &rig->bench;
    size_t count = (size_t)test.rows * cols, size = count * sizeof(float);
    int exponent = 3 - ilogbf((float)cols) / 2;
    struct rows rows = { cols,
                         .epsilon = test.exact ? 1e-6f : 0.05f }; /* otherwise large enough that omitting it shows */
    rows.x = normed ? rows_to_normalize(bench, test, cols) : random_factors(bench, count, exponent, test.exact);
    if (test.poisoned) {
        rows.x[random_below(&bench->seed, count)] = NAN;
        rig->nan_expected = true;
    }
    rows.inputs = pair_of(rig, rows.x, size, test.skewed);

    struct buffer_pair gain = { 0 },
                       workspace = pair_blank(rig, MAX(test.rows * workspace_bytes(cols), hidden_workspace), false);
    if (normed) {
        rows.gain = random_factors(bench, cols, exponent, test.exact);
        gain = pair_of_weights(rig, rows.gain, cols * sizeof(float));
        rows.normed = test.in_place ? rows.inputs : pair_blank(rig, size, test.skewed);
    }
    for (int side = 0; side < SIDES; side++)
        rows.on[side] = (struct input){
            rows.inputs.on[side], test.rows, workspace.on[side], { gain.on[side], rows.epsilon }, rows.normed.on[side]
        };
    return rows;
}

struct buffer_pair outputs_new(struct rig *rig, struct case_params test, int width, bool add)
{
    size_t count = (size_t)test.rows * width, size = count * sizeof(float);
    return add ? pair_of(rig, random_floats(&rig->bench, count), size, test.skewed)
               : pair_blank(rig, size, test.skewed);
}

bool random_bool(struct bench *bench)
{
    return random_below(&bench->seed, 2);
}

struct encoding random_encoding(struct bench *bench)
{
    return encodings[random_below(&bench->seed, ALL_ENCODINGS)];
}

struct case_params random_case_params(struct bench *bench, int rows)
{
    struct case_params test = { rows };
    test.exact = random_bool(bench);
    test.skewed = random_bool(bench);
    test.in_place = random_bool(bench);
    return test;
}

struct op_spec random_mlp(struct bench *bench, const struct encoding *encoding, enum activation_kind kind)
{
    int width = ONE_OF(bench, 21, 64, 70), inner = ONE_OF(bench, 13, 32, 75);
    struct op_spec spec = { .activation = { kind, 1.702f, 2 } };
    for (int i = activation_is_gated(spec.activation) ? GATE : UP; i <= DOWN; i++)
        spec.matrices[i] = (struct matrix){ encoding ? *encoding : random_encoding(bench), i == DOWN ? width : inner,
                                            i == DOWN ? inner : width };
    spec.normed = random_bool(bench);
    spec.biased = random_bool(bench);
    spec.add = random_bool(bench);
    return spec;
}

const char *activation_name(enum activation_kind kind)
{
    static const char *const names[] = { "plain", "swiglu", "clamped", "relu2", "gelu", "geglu", "geglu-tanh" };
    return names[kind];
}
