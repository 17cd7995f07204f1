/* Matmuls, MLPs, routers and experts on every instruction set. */
#include "tests/unit/bench.h"

#include "kernels/cpu/cpu.h"
#include "kernels/selfcheck.h"

#include <float.h>
#include <math.h>

static struct matrix shape(struct bench *bench, int rows, int cols)
{
    return (struct matrix){ encodings[random_below(&bench->seed, FLOAT_ENCODINGS)], rows, cols };
}

static struct input plain_input(struct bench *bench, const float *x, int rows, int width)
{
    return (struct input){ on_device(x), rows, buffer(bench, rows, workspace_bytes(width)) };
}

/* Random rows, maybe with a norm; *ret gets what should enter the matrix. */
static struct input random_input(struct bench *bench, int rows, int width, const float **ret)
{
    float *x = random_floats(bench, (size_t)rows * width), *entering = copy_of(bench, x, (size_t)rows * width);
    *ret = entering;
    if (ONE_OF(bench, 0, 1))
        return (struct input){ on_device(x), rows };
    float *gain = random_floats(bench, width);
    for (int row = 0; row < rows; row++)
        normalize(entering + (size_t)row * width, gain, width, 0.01);
    return (
        struct input){ on_device(x), rows, NULL, { on_device(gain), 0.01f }, buffer(bench, (size_t)rows * width, 4) };
}

/* A few roundings for each term, of values near 1. */
static double tolerance_for(int terms)
{
    return 4.0 * FLT_EPSILON * (terms + 4);
}

static double gelu(double x)
{
    return x * (1 + erf(x / sqrt(2))) / 2;
}

static void matmul(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 90; round++, clear(bench)) {
        int tokens = round < 84 ? round % 14 + 1 : ONE_OF(bench, 37, 265, BATCH_MAX_ROWS);
        int cols = ONE_OF(bench, 1, 2, 15, 64, 77, 512, 513, 1030);
        const float *x;
        struct matmul_op op = { random_input(bench, tokens, cols, &x),
                                ONE_OF(bench, 1, 3),
                                .scale = 0.5f,
                                .add = ONE_OF(bench, 0, 1),
                                { round % 3 ? ACTIVATION_NONE : ACTIVATION_GELU } };
        struct known known[3];
        const float *before[3];
        for (int i = 0; i < 3; i++) {
            int rows = tokens > 14 ? 35 : ONE_OF(bench, 1, 16, 17, 50, 96, 300);
            known[i] = random_matrix(bench, shape(bench, rows, cols), ONE_OF(bench, 0, 1));
            op.matrices[i] = known[i].matrix;
            before[i] = random_floats(bench, (size_t)tokens * rows);
            op.outs[i] = op.add ? on_device(copy_of(bench, before[i], (size_t)tokens * rows))
                                : buffer(bench, (size_t)tokens * rows, 4);
        }
        bench->backend->matmul(bench->backend, &op);
        for (int i = 0; i < MIN(op.count, 3); i++)
            for (int at = 0, rows = known[i].matrix.rows; at < tokens * rows; at++) {
                double sum = row_times(&known[i], at % rows, x + (size_t)(at / rows) * cols);
                assert_near(((float *)op.outs[i])[at],
                            0.5 * (round % 3 ? sum : gelu(sum)) + (op.add ? before[i][at] : 0), tolerance_for(cols));
            }
    }
}

static const float *multiply(struct bench *bench, struct matrix matrix, const float *x, int tokens)
{
    struct matmul_op op = {
        plain_input(bench, x, tokens, matrix.cols), 1, { matrix }, { buffer(bench, (size_t)tokens * matrix.rows, 4) }, 1
    };
    bench->backend->matmul(bench->backend, &op);
    return (const float *)op.outs[0];
}

/* Each step of a row is whole numbers that peak at 127, times a power of two, so rounding to bytes loses nothing. */
static float *whole_rows(struct bench *bench, int tokens, const struct matrix *matrix)
{
    const int32_t *order = (const int32_t *)matrix_order(matrix);
    int cols = matrix->cols;
    float *x = random_floats(bench, (size_t)tokens * cols);
    for (int i = 0, power = 0; i < tokens * cols; i++) {
        int at = order ? i - i % cols + order[i % cols] : i;
        bool first = i % cols % STEP == 0;
        power = first ? ONE_OF(bench, -7, -8, -11) : power;
        x[at] = ldexpf(first ? copysignf(127, x[at]) : roundf(127 * x[at]), power);
    }
    return x;
}

static void every_encoding_multiplies_exactly(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 8 * ALL_ENCODINGS; round++, clear(bench)) {
        int tokens = ONE_OF(bench, 1, 1, 2, 7, 13, 35), rows = ONE_OF(bench, 1, 16, 41, 70);
        int cols = ONE_OF(bench, 5, 16, 32, 48, 96, 250, 512, 1072);
        struct known known =
            random_matrix(bench, (struct matrix){ encodings[round % ALL_ENCODINGS], rows, cols }, round % 2);
        const float *x = whole_rows(bench, tokens, &known.matrix), *y = multiply(bench, known.matrix, x, tokens);
        for (int at = 0; at < tokens * rows; at++)
            assert_near(y[at], row_times(&known, at % rows, x + (size_t)(at / rows) * cols), tolerance_for(cols));
    }
}

/* The integer kernels add products in 16 bits for as long as they are sure to fit. */
static void the_largest_codes_and_inputs_do_not_overflow(void **state)
{
    struct bench *bench = *state;
    static const float e2m1_largest = 6;
    float x[STEP], table[16], one = 1;
    for (int i = 0; i < STEP; i++)
        x[i] = table[i % 16] = 1;
    for (enum element element = ELEMENT_E2M1; element <= ELEMENT_UINT8; element++) {
        struct matrix matrix = { { element, ELEMENT_F32, STEP }, 1, STEP };
        matrix.panels = buffer(bench, encoding_packed_bytes(matrix.encoding, 1, STEP), 1);
        void *codes = memset(buffer(bench, STEP, 1), element == ELEMENT_E2M1 ? 0x77 : 0xff, STEP);
        encoding_pack(matrix.encoding, &(struct unpacked){ codes, &one, .table = table }, 1, STEP, matrix.panels);
        double largest = element == ELEMENT_E2M1     ? e2m1_largest
                         : element == ELEMENT_TABLE4 ? 1
                         : element == ELEMENT_IQ4_NL ? 113
                                                     : exp2(element_bits(element)) - 1;
        assert_near(*multiply(bench, matrix, x, 1) / largest, STEP, 1e-4);
    }
}

static void no_entry_of_a_codebook_overflows(void **state)
{
    struct bench *bench = *state;
    float x[STEP], values[STEP];
    for (int i = 0; i < STEP; i++)
        x[i] = 1;
    for (enum element element = ELEMENT_IQ1_S; element_has_codebook(element); element++) {
        struct matrix matrix = { { element, ELEMENT_F16, BLOCK }, 1, STEP };
        matrix.panels = buffer(bench, encoding_packed_bytes(matrix.encoding, 1, STEP), 1);
        for (uint16_t i = 0; i < 1 << ELEMENT_TRAITS[element].codebook.index_bits; i++) {
            struct codebook_step step = { { i, i, i, i, i, i, i, i } };
            encoding_pack(matrix.encoding, &(struct unpacked){ &step, &(uint16_t){ f16_from_float(1) } }, 1, STEP,
                          matrix.panels);
            matrix_unpack_row(&matrix, 0, values);
            size_t kept = bench->buffer_count;
            assert_near(*multiply(bench, matrix, x, 1), row_times(&(struct known){ matrix, values }, 0, x), 1e-3);
            clear_after(bench, kept);
        }
    }
}

static void rounding_an_input_costs_half_a_unit_and_hides_no_nan(void **state)
{
    struct bench *bench = *state;
    enum { COLS = 70 };
    for (int i = 0; i < ALL_ENCODINGS; i++, clear(bench)) {
        struct known known = random_matrix(bench, (struct matrix){ encodings[i], 1, COLS }, false);
        float *x = random_floats(bench, COLS);
        double tolerance = tolerance_for(COLS);
        for (int col = 0; col < COLS; col++)
            tolerance += fabsf(known.values[col]) / 254;
        assert_near(*multiply(bench, known.matrix, x, 1), row_times(&known, 0, x), tolerance);
        x[ONE_OF(bench, 3, 20, 69)] = NAN;
        assert_true(isnan(*multiply(bench, known.matrix, x, 1)));
    }
}

static void a_row_has_the_same_bits_in_any_batch(void **state)
{
    struct bench *bench = *state;
    enum { ROWS = 40, COLS = 1100, TOKENS = 14 };
    for (int i = 0; i < ALL_ENCODINGS; i++, clear(bench)) {
        struct matrix matrix = random_matrix(bench, (struct matrix){ encodings[i], ROWS, COLS }, false).matrix;
        const float *x = random_floats(bench, TOKENS * COLS), *all = multiply(bench, matrix, x, TOKENS);
        for (size_t t = 0; t < TOKENS; t++)
            assert_memory_equal(multiply(bench, matrix, x + t * COLS, 1), all + t * ROWS, ROWS * sizeof *all);
    }
}

/* The gathered inputs do not fit their scratch at once, so the tokens go in rounds. */
static void a_wide_permuted_matrix_takes_a_whole_batch(void **state)
{
    struct bench *bench = *state;
    enum { ROWS = 3, COLS = 4200, TOKENS = BATCH_MAX_ROWS };
    struct known known = random_matrix(bench, (struct matrix){ encodings[FIRST_PERMUTED], ROWS, COLS }, false);
    const float *x = whole_rows(bench, TOKENS, &known.matrix), *y = multiply(bench, known.matrix, x, TOKENS);
    for (int at = 0; at < TOKENS * ROWS; at++)
        assert_near(y[at], row_times(&known, at % ROWS, x + (size_t)(at / ROWS) * COLS), tolerance_for(COLS));
}

static void embed_and_gather(void **state)
{
    struct bench *bench = *state;
    enum { WIDTH = 37 };
    static const int32_t tokens[] = { 0, 49, 16, 15, 49 }, picks[] = { 3, 1 };
    for (int i = 0; i < ALL_ENCODINGS; i++) {
        struct known table = random_matrix(bench, (struct matrix){ encodings[i], 50, WIDTH }, false);
        float *rows = buffer(bench, COUNT(tokens) * WIDTH, 4), *picked = buffer(bench, COUNT(picks) * WIDTH, 4);
        bench->backend->embed(bench->backend,
                              &(struct embed_op){ table.matrix, tokens, COUNT(tokens), 4, on_device(rows) });
        bench->backend->gather(bench->backend,
                               &(struct gather_op){ on_device(rows), on_device(picked), picks, COUNT(picks), WIDTH });
        for (size_t at = 0; at < COUNT(picks) * WIDTH; at++)
            assert_near(picked[at], 4 * table.values[tokens[picks[at / WIDTH]] * WIDTH + at % WIDTH],
                        i < FLOAT_ENCODINGS ? 0 : 8 * FLT_EPSILON);
    }
}

static void embed_and_gather_can_add(void **state)
{
    struct bench *bench = *state;
    enum { ROWS = 19, WIDTH = 37, TOKENS = 50 };
    int32_t tokens[ROWS], picks[ROWS];
    for (int i = 0; i < ROWS; i++) {
        tokens[i] = (int32_t)random_below(&bench->seed, TOKENS);
        picks[i] = (int32_t)random_below(&bench->seed, ROWS);
    }
    for (int i = 0; i < ALL_ENCODINGS; i++, clear(bench)) {
        struct known table = random_matrix(bench, (struct matrix){ encodings[i], TOKENS, WIDTH }, false);
        const float *before = random_floats(bench, ROWS * WIDTH), *weights = i % 3 ? random_floats(bench, ROWS) : NULL;
        float *rows = copy_of(bench, before, ROWS * WIDTH), *picked = copy_of(bench, before, ROWS * WIDTH);
        bool add = i % 2;
        bench->backend->embed(bench->backend,
                              &(struct embed_op){ table.matrix, tokens, ROWS, 0.7f, on_device(rows), weights, add });
        bench->backend->gather(bench->backend,
                               &(struct gather_op){ on_device(rows), on_device(picked), picks, ROWS, WIDTH, true });
        for (int at = 0; at < ROWS * WIDTH; at++) {
            int row = at / WIDTH, col = at % WIDTH;
            double found = 0.7 * (weights ? weights[row] : 1) * table.values[tokens[row] * WIDTH + col];
            assert_near(rows[at], found + (add ? before[at] : 0), tolerance_for(0));
            assert_near(picked[at], before[at] + rows[picks[row] * WIDTH + col], 0);
        }
    }
}

static void assert_normalized(const struct normalize_op *op, const float *x, const float *out)
{
    const float *gain = (const float *)op->norm.gain, *bias = (const float *)op->bias;
    double sum = 0, squares = 0;
    for (int i = 0; op->centered && i < op->width; i++)
        sum += x[i];
    double mean = sum / op->width;
    for (int i = 0; i < op->width; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    double scale = 1 / sqrt(squares / op->width + op->norm.epsilon);
    for (int i = 0; i < op->width; i++) {
        double wanted = (x[i] - mean) * (gain ? scale * gain[i] : 1) + (bias ? bias[i] : 0);
        assert_near(out[i], wanted, tolerance_for((int)sqrt(op->width)) * (fabs(wanted) + 1));
    }
}

/* Every other row lies around a mean that F32 holds only to 0.03. */
static void norms(void **state)
{
    struct bench *bench = *state;
    static const int shapes[][2] = { { 2, 1 }, { BATCH_MAX_ROWS, 7 }, { 9, 33 }, { 3, 1280 }, { 2, 32768 } };
    for (size_t round = 0; round < 16 * COUNT(shapes); round++, clear(bench)) {
        int rows = shapes[round / 16][0], width = shapes[round / 16][1];
        size_t count = (size_t)rows * width;
        float *x = random_floats(bench, count);
        for (size_t i = 0; i < count; i++)
            x[i] += i / width % 2 ? 4e5f : 0;
        struct normalize_op op = { on_device(copy_of(bench, x, count)), .rows = rows, width, .centered = round & 1 };
        op.out = round & 2 ? op.x : buffer(bench, count, 4);
        op.norm = (struct norm){ round & 4 ? on_device(random_floats(bench, width)) : NULL, 0.01f };
        op.bias = round & 8 ? on_device(random_floats(bench, width)) : NULL;
        bench->backend->normalize(bench->backend, &op);
        for (size_t at = 0; at < count; at += width)
            assert_normalized(&op, x + at, (const float *)op.out + at);
    }
}

/* The check is tight enough to tell erf from the tanh approximation, and reaches far out on both sides. */
static void gelu_is_the_form_with_erf(void **state)
{
    struct bench *bench = *state;
    enum { POINTS = BATCH_MAX_ROWS };
    float *x = buffer(bench, POINTS, 4), *y = buffer(bench, POINTS, 4), one = 1;
    for (int i = 0; i < POINTS; i++)
        x[i] = (float)(2 * i - POINTS) / 64;
    memcpy(x, (float[]){ NAN, -4e5f, 4e5f, -1e30f, 1e30f }, 5 * sizeof *x);
    struct matrix matrix = { { ELEMENT_F32 }, 1, 1 };
    matrix.panels = buffer(bench, encoding_packed_bytes(matrix.encoding, 1, 1), 1);
    encoding_pack(matrix.encoding, &(struct unpacked){ &one }, 1, 1, matrix.panels);
    bench->backend->matmul(
        bench->backend,
        &(struct matmul_op){
            { on_device(x), POINTS }, 1, { matrix }, { on_device(y) }, 1, .activation = { ACTIVATION_GELU } });
    assert_true(isnan(y[0]));
    for (int i = 1; i < POINTS; i++)
        assert_near(y[i], gelu(x[i]), 4 * FLT_EPSILON * (fabs(gelu(x[i])) + 1));
}

static void elementwise_saturates_and_hides_no_nan(void **state)
{
    struct bench *bench = *state;
    enum { POINTS = 203 };
    float *x = buffer(bench, POINTS, 4), *out = buffer(bench, POINTS, 4);
    for (int i = 0; i < POINTS; i++)
        x[i] = (float)(2 * i - POINTS) / 16;
    memcpy(x, (float[]){ NAN, -4e5f, 4e5f, -1e30f, 1e30f, 1e-6f }, 6 * sizeof *x);
    for (enum unary unary = UNARY_SIGMOID; unary <= UNARY_TANH; unary++) {
        struct elementwise_op op = { 1, POINTS, { on_device(x) }, .out = { on_device(out) }, unary, .scale = 30 };
        bench->backend->elementwise(bench->backend, &op);
        assert_true(isnan(out[0]));
        for (int i = 1; i < POINTS; i++) {
            double value = x[i];
            assert_near(out[i], 30 * (unary == UNARY_TANH ? tanh(value) : 1 / (1 + exp(-value))), 30 * 4 * FLT_EPSILON);
        }
    }
}

struct known_mlp {
    struct known gate, up, down;
    struct activation activation;
};

/* With codes in any of its matrices if it is `quantized`. */
static struct mlp_weights mlp_shape(struct bench *bench, int inner, int outer, bool quantized)
{
    struct mlp_weights mlp = { shape(bench, inner, outer),
                               shape(bench, inner, outer),
                               shape(bench, outer, inner),
                               { ONE_OF(bench, ACTIVATION_SWIGLU, ACTIVATION_CLAMPED, ACTIVATION_RELU2, ACTIVATION_GELU,
                                        ACTIVATION_GEGLU, ACTIVATION_GEGLU_TANH),
                                 1.702f, 0.75f },
                               ONE_OF(bench, 0, 1) };
    struct matrix *matrices[] = { &mlp.gate, &mlp.up, &mlp.down };
    for (size_t i = 0; quantized && i < COUNT(matrices); i++)
        matrices[i]->encoding = encodings[random_below(&bench->seed, ALL_ENCODINGS)];
    if (!activation_is_gated(mlp.activation))
        mlp.gate = (struct matrix){ 0 };
    return mlp;
}

static struct known_mlp random_mlp(struct bench *bench, struct mlp_weights mlp)
{
    struct known_mlp known = { .activation = mlp.activation };
    if (mlp.gate.rows)
        known.gate = random_matrix(bench, mlp.gate, mlp.biased);
    known.up = random_matrix(bench, mlp.up, mlp.biased);
    known.down = random_matrix(bench, mlp.down, mlp.biased);
    return known;
}

static double hidden_value(const struct known_mlp *mlp, int row, const float *x)
{
    double up = row_times(&mlp->up, row, x), limit = mlp->activation.limit;
    if (mlp->activation.kind == ACTIVATION_RELU2)
        return up > 0 ? up * up : 0;
    if (mlp->activation.kind == ACTIVATION_GELU)
        return gelu(up);
    double gate = row_times(&mlp->gate, row, x);
    if (mlp->activation.kind == ACTIVATION_SWIGLU)
        return gate / (1 + exp(-gate)) * up;
    if (mlp->activation.kind == ACTIVATION_GEGLU)
        return gelu(gate) * up;
    if (mlp->activation.kind == ACTIVATION_GEGLU_TANH)
        return gate * (1 + tanh(sqrt(M_2_PI) * (gate + 0.044715 * pow(gate, 3)))) / 2 * up;
    gate = fmin(gate, limit);
    return gate / (1 + exp(-mlp->activation.slope * gate)) * (fmax(fmin(up, limit), -limit) + 1);
}

static void add_mlp(const struct known_mlp *mlp, const float *x, double scale, float *out)
{
    float hidden[600] = { 0 };
    for (int i = 0; i < mlp->up.matrix.rows; i++)
        hidden[i] = (float)hidden_value(mlp, i, x);
    for (int i = 0; i < mlp->down.matrix.rows; i++)
        out[i] += (float)(scale * row_times(&mlp->down, i, hidden));
}

/* Two roundings to bytes, each of about one part in 250, leave the whole result within one in 50. */
static void assert_all_near(const float *got, const float *wanted, int count, int terms, bool quantized)
{
    double error = 0, size = 0;
    for (int i = 0; i < count; i++) {
        error += pow(got[i] - wanted[i], 2);
        size += pow(wanted[i], 2);
        if (!quantized)
            assert_near(got[i], wanted[i], tolerance_for(terms));
    }
    assert_near(sqrt(error), 0, sqrt(size) / 50);
}

static void mlp(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 40; round++, clear(bench)) {
        int tokens = ONE_OF(bench, 1, 4, 29), outer = ONE_OF(bench, 9, 64), inner = ONE_OF(bench, 7, 130, 600);
        struct known_mlp known = random_mlp(bench, mlp_shape(bench, inner, outer, round % 2));
        const float *x;
        struct input input = random_input(bench, tokens, outer, &x);
        input.workspace = buffer(bench, tokens, workspace_bytes(MAX(inner, outer)));
        float *out = random_floats(bench, (size_t)tokens * outer),
              *wanted = copy_of(bench, out, (size_t)tokens * outer);
        struct mlp_weights matrices = { known.gate.matrix, known.up.matrix, known.down.matrix, known.activation };
        bench->backend->mlp(
            bench->backend,
            &(struct mlp_op){ input, matrices, 0.25f, buffer(bench, (size_t)tokens * inner, 4), on_device(out) });
        for (int at = 0; at < tokens * outer; at += outer)
            add_mlp(&known, x + at, 0.25, wanted + at);
        assert_all_near(out, wanted, tokens * outer, inner + outer, round % 2);
    }
}

enum { MOST_EXPERTS = 36 };

/* The sum of the best two of a group. */
static double group_score(const double *biased_scores, int size)
{
    double best = -INFINITY;
    for (int i = 0; i < size; i++)
        for (int j = 0; j < i; j++)
            best = fmax(best, biased_scores[i] + biased_scores[j]);
    return best;
}

static void assert_routed(const struct route_op *op, const struct known *router, const float *x,
                          const struct choice *choices)
{
    const struct routing *routing = &op->routing;
    double weights[MOST_EXPERTS] = { 0 }, biased_scores[MOST_EXPERTS] = { 0 }, open[MOST_EXPERTS] = { 0 }, all = 0,
           chosen = 0;
    int count = router->matrix.rows, size = count / routing->groups;
    for (int i = 0; i < count; i++) {
        double score = row_times(router, i, x);
        all += weights[i] = routing->sigmoid ? 1 / (1 + exp(-score)) : exp(score);
        biased_scores[i] = weights[i] + (op->score_bias ? ((const float *)op->score_bias)[i] : 0);
    }
    for (int i = 0; i < count; i++) {
        int better = 0;
        for (int group = 0; group < count; group += size)
            better += group_score(biased_scores + group, size) > group_score(biased_scores + i / size * size, size);
        open[i] = better < routing->topk_groups ? biased_scores[i] : -INFINITY;
    }
    for (int rank = 0; rank < routing->active; rank++) {
        int better = 0;
        for (int i = 0; i < count; i++)
            better += open[i] > open[choices[rank].expert];
        assert_int_equal(better, rank);
        chosen += weights[choices[rank].expert];
    }
    double total = routing->normalize ? chosen : routing->sigmoid ? 1 : all;
    for (int rank = 0; rank < routing->active; rank++)
        assert_near(choices[rank].weight, routing->scale * weights[choices[rank].expert] / total, 1e-5);
}

static void route(void **state)
{
    struct bench *bench = *state;
    enum { WIDTH = 22 };
    for (int round = 0; round < 24; round++, clear(bench)) {
        int tokens = ONE_OF(bench, 1, 30), count = ONE_OF(bench, 6, MOST_EXPERTS),
            groups = round % 2 ? ONE_OF(bench, 1, 3) : 1;
        struct known router = random_matrix(bench, shape(bench, count, WIDTH), ONE_OF(bench, 0, 1));
        const float *x;
        struct route_op op = { random_input(bench, tokens, WIDTH, &x),
                               router.matrix,
                               { ONE_OF(bench, 1, 3), round % 2, ONE_OF(bench, 0, 1), groups, MIN(groups, 2), 2.5f } };
        op.score_bias = round % 4 == 1 ? on_device(random_floats(bench, count)) : NULL;
        op.scores = buffer(bench, (size_t)tokens * count, 4);
        op.choices = buffer(bench, (size_t)tokens * op.routing.active, sizeof(struct choice));
        bench->backend->route(bench->backend, &op);
        for (size_t t = 0; t < (size_t)tokens; t++)
            assert_routed(&op, &router, x + t * WIDTH, (struct choice *)op.choices + t * op.routing.active);
    }
}

static void check_experts(struct bench *bench, struct mlp_weights shapes, int tokens, int count, int active,
                          bool quantized)
{
    int outer = shapes.up.cols, inner = shapes.up.rows;
    size_t pairs = (size_t)tokens * active;
    struct known_mlp known[MOST_EXPERTS];
    struct devmem *table[MOST_EXPERTS];
    for (int i = 0; i < count; i++) {
        struct mlp_weights placed = shapes;
        table[i] = buffer(bench, mlp_place(&placed, NULL), 1);
        mlp_place(&placed, table[i]);
        known[i] = random_mlp(bench, placed);
    }
    bool add = ONE_OF(bench, 0, 1);
    size_t size = (size_t)tokens * outer;
    float *x = random_floats(bench, size), *weights = random_floats(bench, pairs), *wanted = random_floats(bench, size);
    float *out = add ? copy_of(bench, wanted, size) : buffer(bench, size, 4);
    memset(wanted, 0, add ? 0 : size * sizeof *wanted);
    struct choice *choices = buffer(bench, pairs, sizeof *choices);
    for (size_t i = 0; i < pairs; i++) {
        choices[i].expert = i % active ? (choices[i - 1].expert + 1) % count : (int)random_below(&bench->seed, count);
        choices[i].weight = weights[i];
        add_mlp(&known[choices[i].expert], x + i / active * outer, 0.5 * weights[i], wanted + i / active * outer);
    }
    struct input input = { on_device(x), tokens, buffer(bench, pairs, workspace_bytes(outer)) };
    bench->backend->experts(bench->backend,
                            &(struct experts_op){ input, count, active, shapes, on_device(table), on_device(choices),
                                                  0.5f, add, buffer(bench, pairs * inner, 4),
                                                  buffer(bench, pairs * outer, 4), on_device(out) });
    assert_all_near(out, wanted, tokens * outer, inner + outer, quantized);
}

static void experts(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 24; round++, clear(bench)) {
        int tokens = ONE_OF(bench, 1, 5, 300), count = ONE_OF(bench, 3, MOST_EXPERTS), active = ONE_OF(bench, 1, 3);
        check_experts(bench, mlp_shape(bench, 35, 38, round % 2), tokens, count, active, round % 2);
    }
}

/* The second expert's tokens are divided between two rounds of gathered inputs. */
static void wide_permuted_experts(void **state)
{
    enum { OUTER = 2200, INNER = 4 };
    struct mlp_weights shapes = { { encodings[FIRST_PERMUTED], INNER, OUTER },
                                  { encodings[FIRST_PERMUTED + 1], INNER, OUTER },
                                  { encodings[FIRST_PERMUTED], OUTER, INNER },
                                  { ACTIVATION_SWIGLU } };
    check_experts(*state, shapes, BATCH_MAX_ROWS, 2, 1, true);
    clear(*state);
}

static void nan_scores_still_choose_real_experts(void **state)
{
    struct bench *bench = *state;
    struct matrix router = random_matrix(bench, shape(bench, 6, 8), false).matrix;
    struct choice *choices = buffer(bench, 3, sizeof *choices);
    bench->backend->route(
        bench->backend,
        &(struct route_op){
            { buffer(bench, 8, 4), 1 }, router, { 3, .scale = 1 }, NULL, buffer(bench, 6, 4), on_device(choices) });
    for (int i = 0; i < 3; i++)
        assert_int_equal(choices[i].expert, i);
}

static void every_f16_is_read_exactly(void **state)
{
    struct bench *bench = *state;
    enum { ALL = 1 << 16 };
    const struct encoding f16 = { ELEMENT_F16 };
    uint16_t *bits = buffer(bench, ALL, 2);
    for (int i = 0; i < ALL; i++)
        bits[i] = (uint16_t)i;
    struct matrix matrix = { f16, ALL, 1, buffer(bench, encoding_packed_bytes(f16, ALL, 1), 1) };
    encoding_pack(f16, &(struct unpacked){ bits }, ALL, 1, matrix.panels);
    float *out = buffer(bench, ALL, 4), one = 1;
    bench->backend->matmul(bench->backend,
                           &(struct matmul_op){ { on_device(&one), 1 }, 1, { matrix }, { on_device(out) }, 1 });
    for (int i = 0; i < ALL; i++) {
        int exponent = i >> 10 & 31, fraction = i & 1023;
        double wanted = ldexp(fraction + (exponent ? 1024 : 0), MAX(exponent, 1) - 25) * (i >> 15 ? -1 : 1);
        if (exponent == 31) {
            assert_true(fraction ? isnan(out[i]) : isinf(out[i]));
            continue;
        }
        assert_near(out[i], wanted, 0);
        assert_int_equal(f16_from_float(f16_to_float(bits[i])), i);
    }
    assert_int_equal(f16_from_float(1 + 0x1p-11f), 0x3c00); /* ties go to even */
    assert_int_equal(f16_from_float(1 + 0x3p-11f), 0x3c02);
    assert_int_equal(f16_from_float(-1e9f), 0xfbff);
}

static void every_fp8_is_read_exactly_with_inputs_large_or_small(void **state)
{
    struct bench *bench = *state;
    enum { ALL = 256 };
    const struct encoding fp8 = { ELEMENT_E4M3, .row_scales = true };
    uint8_t *bits = buffer(bench, ALL, 2); /* in both columns of a pair */
    float *ones = buffer(bench, ALL, 4);
    for (size_t i = 0; i < ALL; i++) {
        bits[2 * i] = bits[2 * i + 1] = (i & 0x7f) == 0x7f ? 0 : i; /* NaN is refused at load */
        ones[i] = 1;
    }
    struct matrix matrix = { fp8, ALL, 2, buffer(bench, encoding_packed_bytes(fp8, ALL, 2), 1) };
    encoding_pack(fp8, &(struct unpacked){ bits, .row_scales = ones }, ALL, 2, matrix.panels);
    for (int power = -50; power <= 50; power += 50) {
        const float x[] = { ldexpf(1, power), ldexpf(2, power), 0, 0 };
        for (int tokens = 1; tokens <= 2; tokens++) {
            const float *out = multiply(bench, matrix, x, tokens);
            for (size_t i = 0; i < ALL; i++) {
                int exponent = bits[2 * i] >> 3 & 15, fraction = bits[2 * i] & 7;
                double size = ldexp(fraction + (exponent ? 8 : 0), MAX(exponent, 1) - 10 + power);
                assert_near(out[i], 3 * (i >> 7 ? -size : size), 0);
            }
        }
    }
}

#define DEFINE_SKIP(name)                                                        \
    static void skip_##name(struct backend *backend, const struct name##_op *op) \
    {                                                                            \
        (void)backend, (void)op;                                                 \
    }

DEFINE_SKIP(mlp)
DEFINE_SKIP(dot)
DEFINE_SKIP(head_matmul)
DEFINE_SKIP(conv)
DEFINE_SKIP(delta)

static void select_the_first_blocks(struct backend *backend, const struct select_op *op)
{
    (void)backend;
    for (int i = 0; i < op->spans->rows * op->top_k; i++)
        ((int32_t *)op->selected)[i] = i % op->top_k;
}

static void the_self_check_tells_sound_from_broken(void **state)
{
    struct backend *backend = ((struct bench *)*state)->backend, *reference = cpu_open("reference", 1);
    assert_int_equal(selfcheck_run(backend, reference), SELFCHECK_AGREES);
    struct backend sound = *reference, broken[] = { sound, sound, sound, sound, sound, sound };
    broken[0].mlp = skip_mlp;
    broken[1].dot = skip_dot;
    broken[2].head_matmul = skip_head_matmul;
    broken[3].conv = skip_conv;
    broken[4].delta = skip_delta;
    broken[5].select = select_the_first_blocks;
    for (size_t i = 0; i < COUNT(broken); i++) {
        *reference = broken[i];
        assert_int_equal(selfcheck_run(backend, reference), SELFCHECK_DIFFERS);
    }
    reference->close(reference);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul),
        cmocka_unit_test(every_encoding_multiplies_exactly),
        cmocka_unit_test(the_largest_codes_and_inputs_do_not_overflow),
        cmocka_unit_test(no_entry_of_a_codebook_overflows),
        cmocka_unit_test(rounding_an_input_costs_half_a_unit_and_hides_no_nan),
        cmocka_unit_test(a_row_has_the_same_bits_in_any_batch),
        cmocka_unit_test(a_wide_permuted_matrix_takes_a_whole_batch),
        cmocka_unit_test(embed_and_gather),
        cmocka_unit_test(embed_and_gather_can_add),
        cmocka_unit_test(norms),
        cmocka_unit_test(gelu_is_the_form_with_erf),
        cmocka_unit_test(elementwise_saturates_and_hides_no_nan),
        cmocka_unit_test(mlp),
        cmocka_unit_test(route),
        cmocka_unit_test(experts),
        cmocka_unit_test(wide_permuted_experts),
        cmocka_unit_test(nan_scores_still_choose_real_experts),
        cmocka_unit_test(every_f16_is_read_exactly),
        cmocka_unit_test(every_fp8_is_read_exactly_with_inputs_large_or_small),
        cmocka_unit_test(the_self_check_tells_sound_from_broken),
    };
    return run_on_each_isa(tests, COUNT(tests));
}
