/* Every operation of every tier, the reference included, against its definition in double precision. Buffers are of the
 * exact size, so that a sanitizer sees an overrun, and start as NaN, so that what is not written shows. */
#include "tests/unit/support.h"

#include "base/mem.h"
#include "kernels/cpu/cpu.h"
#include "kernels/selfcheck.h"

#include <float.h>
#include <math.h>

struct bench {
    struct backend *backend;
    uint64_t seed;
    void *buffers[4096];
    size_t buffer_count;
};

static void *buffer(struct bench *bench, size_t count, size_t size)
{
    void *memory = NULL;
    assert_true(bench->buffer_count < COUNT(bench->buffers));
    assert_int_equal(posix_memalign(&memory, 64, count * size), 0);
    return bench->buffers[bench->buffer_count++] = memset(memory, 0xff, count * size);
}

static void clear(struct bench *bench)
{
    while (bench->buffer_count)
        free(bench->buffers[--bench->buffer_count]);
}

static struct devmem *on_device(const void *memory)
{
    return (struct devmem *)memory;
}

static float *random_floats(struct bench *bench, size_t count)
{
    float *values = buffer(bench, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_below(&bench->seed, 2000001) / 1e6f - 1;
    return values;
}

static float *copy_of(struct bench *bench, const float *values, size_t count)
{
    return memcpy(buffer(bench, count, sizeof *values), values, count * sizeof *values);
}

static int one_of(struct bench *bench, const int *sizes, size_t count)
{
    return sizes[random_below(&bench->seed, count)];
}
#define ONE_OF(bench, ...) one_of(bench, (int[]){ __VA_ARGS__ }, COUNT(((int[]){ __VA_ARGS__ })))

static void assert_near(double got, double wanted, double slack)
{
    if (!(fabs(got - wanted) <= slack)) /* so that NaN fails */
        fail_msg("got %.9g, wanted %.9g within %.3g", got, wanted, slack);
}

/* A matrix, and the values that it holds. */
struct known {
    struct matrix matrix;
    const float *values, *bias;
};

/* Bit patterns are drawn, and their values worked out here, so that no conversion under test takes part. */
static struct known random_matrix(struct bench *bench, struct matrix matrix, bool biased)
{
    size_t count = (size_t)matrix.rows * matrix.cols;
    float *values = random_floats(bench, count);
    uint16_t *narrow = buffer(bench, count, sizeof *narrow);
    int digits = matrix.encoding == ENCODING_F16 ? 10 : 7, zero = matrix.encoding == ENCODING_F16 ? 15 : 127;
    for (size_t i = 0; i < count && matrix.encoding != ENCODING_F32; i++) {
        int sign = values[i] < 0, exponent = -1 - (int)random_below(&bench->seed, 4);
        int fraction = (int)random_below(&bench->seed, 1u << digits);
        narrow[i] = (uint16_t)(sign << 15 | (exponent + zero) << digits | fraction);
        values[i] = ldexpf((float)((1 << digits) + fraction), exponent - digits) * (sign ? -1.0f : 1.0f);
    }
    if (!matrix.panels)
        matrix.panels = buffer(bench, encoding_packed_bytes(matrix.encoding, matrix.rows, matrix.cols), 1);
    encoding_pack(matrix.encoding, matrix.encoding == ENCODING_F32 ? (void *)values : narrow, matrix.rows, matrix.cols,
                  matrix.panels);
    const float *bias = biased ? random_floats(bench, matrix.rows) : NULL;
    matrix.bias = on_device(bias);
    return (struct known){ matrix, values, bias };
}

static struct matrix shape(struct bench *bench, int rows, int cols)
{
    return (struct matrix){ (enum encoding)random_below(&bench->seed, ENCODING_COUNT), rows, cols };
}

static double row_times(const struct known *known, int row, const float *x)
{
    double sum = known->bias ? known->bias[row] : 0;
    for (int col = 0; col < known->matrix.cols; col++)
        sum += (double)known->values[(size_t)row * known->matrix.cols + col] * x[col];
    return sum;
}

static void normalize(float *x, const float *gain, int size, double epsilon)
{
    double squares = 0;
    for (int i = 0; i < size; i++)
        squares += (double)x[i] * x[i];
    for (int i = 0; i < size; i++)
        x[i] = (float)(x[i] / sqrt(squares / size + epsilon) * gain[i]);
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
    return (struct input){ on_device(x), rows, { on_device(gain), 0.01f }, buffer(bench, (size_t)rows * width, 4) };
}

/* A few roundings for each term, of values near 1. */
static double slack_for(int terms)
{
    return 4.0 * FLT_EPSILON * (terms + 4);
}

static void project(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 90; round++, clear(bench)) {
        int tokens = round < 84 ? round % 14 + 1 : ONE_OF(bench, 37, 265, BATCH_MAX_ROWS);
        int cols = ONE_OF(bench, 1, 2, 15, 64, 77, 512, 513, 1030);
        const float *x;
        struct project_op op = { random_input(bench, tokens, cols, &x), ONE_OF(bench, 1, 3), .scale = 0.5f,
                                 .add = ONE_OF(bench, 0, 1) };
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
        bench->backend->project(bench->backend, &op);
        for (int i = 0; i < MIN(op.count, 3); i++)
            for (int at = 0, rows = known[i].matrix.rows; at < tokens * rows; at++)
                assert_near(((float *)op.outs[i])[at],
                            0.5 * row_times(&known[i], at % rows, x + (size_t)(at / rows) * cols) +
                                (op.add ? before[i][at] : 0),
                            slack_for(cols));
    }
}

static void a_row_has_the_same_bits_in_any_batch(void **state)
{
    struct bench *bench = *state;
    enum { ROWS = 70, COLS = 1100, TOKENS = 30 };
    struct matrix matrix = random_matrix(bench, (struct matrix){ ENCODING_BF16, ROWS, COLS }, false).matrix;
    float *x = random_floats(bench, TOKENS * COLS), *all = buffer(bench, TOKENS * ROWS, 4),
          *one = buffer(bench, ROWS, 4);
    bench->backend->project(bench->backend,
                            &(struct project_op){ { on_device(x), TOKENS }, 1, { matrix }, { on_device(all) }, 1 });
    for (size_t t = 0; t < TOKENS; t++) {
        bench->backend->project(
            bench->backend,
            &(struct project_op){ { on_device(x + t * COLS), 1 }, 1, { matrix }, { on_device(one) }, 1 });
        assert_memory_equal(one, all + t * ROWS, ROWS * sizeof *one);
    }
}

static void embed_and_gather(void **state)
{
    struct bench *bench = *state;
    enum { WIDTH = 37 };
    static const int32_t tokens[] = { 0, 49, 16, 15, 49 }, picks[] = { 3, 1 };
    for (enum encoding encoding = 0; encoding < ENCODING_COUNT; encoding++) {
        struct known table = random_matrix(bench, (struct matrix){ encoding, 50, WIDTH }, false);
        float *rows = buffer(bench, COUNT(tokens) * WIDTH, 4), *picked = buffer(bench, COUNT(picks) * WIDTH, 4);
        bench->backend->embed(bench->backend,
                              &(struct embed_op){ table.matrix, tokens, COUNT(tokens), 4, on_device(rows) });
        bench->backend->gather(bench->backend,
                               &(struct gather_op){ on_device(rows), on_device(picked), picks, COUNT(picks), WIDTH });
        for (size_t at = 0; at < COUNT(picks) * WIDTH; at++)
            assert_near(picked[at], 4 * table.values[tokens[picks[at / WIDTH]] * WIDTH + at % WIDTH], 0);
    }
}

struct known_mlp {
    struct known gate, up, down;
};

static struct known_mlp random_mlp(struct bench *bench, struct mlp mlp, bool biased)
{
    struct known_mlp known;
    known.gate = random_matrix(bench, mlp.gate, biased);
    known.up = random_matrix(bench, mlp.up, biased);
    known.down = random_matrix(bench, mlp.down, biased);
    return known;
}

static void add_mlp(const struct known_mlp *mlp, const float *x, double scale, float *out)
{
    float hidden[600] = { 0 };
    for (int i = 0; i < mlp->gate.matrix.rows; i++) {
        double gate = row_times(&mlp->gate, i, x);
        hidden[i] = (float)(gate / (1 + exp(-gate)) * row_times(&mlp->up, i, x));
    }
    for (int i = 0; i < mlp->down.matrix.rows; i++)
        out[i] += (float)(scale * row_times(&mlp->down, i, hidden));
}

static void mlp(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 16; round++, clear(bench)) {
        int tokens = ONE_OF(bench, 1, 4, 29), outer = ONE_OF(bench, 9, 64), inner = ONE_OF(bench, 7, 130, 600);
        struct mlp shapes = { shape(bench, inner, outer), shape(bench, inner, outer), shape(bench, outer, inner) };
        struct known_mlp known = random_mlp(bench, shapes, round % 2);
        const float *x;
        struct input input = random_input(bench, tokens, outer, &x);
        float *out = random_floats(bench, (size_t)tokens * outer),
              *wanted = copy_of(bench, out, (size_t)tokens * outer);
        bench->backend->mlp(bench->backend, &(struct mlp_op){ input,
                                                              { known.gate.matrix, known.up.matrix, known.down.matrix },
                                                              0.25f,
                                                              buffer(bench, (size_t)tokens * inner, 4),
                                                              on_device(out) });
        for (int at = 0; at < tokens * outer; at++) {
            if (at % outer == 0)
                add_mlp(&known, x + at, 0.25, wanted + at);
            assert_near(out[at], wanted[at], slack_for(inner + outer));
        }
    }
}

static void assert_best(const struct choice *choices, int active, const struct known *router, const float *x)
{
    double total = 0, last = row_times(router, choices[active - 1].expert, x);
    int better = 0;
    for (int expert = 0; expert < router->matrix.rows; expert++)
        better += row_times(router, expert, x) >= last;
    assert_int_equal(better, active);
    for (int i = 0; i < active; i++)
        total += exp(row_times(router, choices[i].expert, x));
    for (int i = 0; i < active; i++)
        assert_near(choices[i].weight, exp(row_times(router, choices[i].expert, x)) / total, 1e-5);
}

static void route_and_experts(void **state)
{
    struct bench *bench = *state;
    enum { OUTER = 22, INNER = 19, MOST = 33 };
    for (int round = 0; round < 12; round++, clear(bench)) {
        int tokens = ONE_OF(bench, 1, 5, 300), count = ONE_OF(bench, 3, MOST), active = ONE_OF(bench, 1, 3);
        size_t pairs = (size_t)tokens * active;
        struct mlp shapes = { shape(bench, INNER, OUTER), shape(bench, INNER, OUTER), shape(bench, OUTER, INNER) };
        struct known_mlp known[MOST];
        struct devmem *table[MOST];
        for (int i = 0; i < count; i++) {
            struct mlp placed = shapes;
            table[i] = buffer(bench, mlp_place(&placed, NULL), 1);
            mlp_place(&placed, table[i]);
            known[i] = random_mlp(bench, placed, false);
        }
        struct known router = random_matrix(bench, shape(bench, count, OUTER), round % 2);
        const float *x;
        struct choice *choices = buffer(bench, pairs, sizeof *choices);
        struct input input = random_input(bench, tokens, OUTER, &x);
        float *out = random_floats(bench, (size_t)tokens * OUTER),
              *wanted = copy_of(bench, out, (size_t)tokens * OUTER);

        bench->backend->route(bench->backend,
                              &(struct route_op){ input, router.matrix, active,
                                                  buffer(bench, (size_t)tokens * count, 4), on_device(choices) });
        bench->backend->experts(bench->backend,
                                &(struct experts_op){ on_device(x), tokens, count, active, shapes, on_device(table),
                                                      on_device(choices), 0.5f, buffer(bench, pairs * INNER, 4),
                                                      buffer(bench, pairs * OUTER, 4), on_device(out) });
        for (size_t t = 0; t < (size_t)tokens; t++) {
            assert_best(choices + t * active, active, &router, x + t * OUTER);
            for (const struct choice *choice = choices + t * active; choice < choices + (t + 1) * active; choice++)
                add_mlp(&known[choice->expert], x + t * OUTER, 0.5 * choice->weight, wanted + t * OUTER);
        }
        for (int at = 0; at < tokens * OUTER; at++)
            assert_near(out[at], wanted[at], slack_for(INNER + OUTER));
    }
}

static void nan_scores_still_choose_real_experts(void **state)
{
    struct bench *bench = *state;
    struct matrix router = random_matrix(bench, shape(bench, 6, 8), false).matrix;
    struct choice *choices = buffer(bench, 3, sizeof *choices);
    bench->backend->route(
        bench->backend,
        &(struct route_op){ { buffer(bench, 8, 4), 1 }, router, 3, buffer(bench, 6, 4), on_device(choices) });
    for (int i = 0; i < 3; i++)
        assert_int_equal(choices[i].expert, i);
}

/* One sequence: every position's queries, keys and values, before and after the norm and the rotation. */
struct history {
    int length;
    float *q, *k, *v, *turned_q, *turned_k;
    struct devmem *pages[32];
};

static float *turned(struct bench *bench, const struct attend_op *op, const float *plain, int length, int heads,
                     struct norm norm)
{
    int size = op->heads.key_size, pairs = op->rotary / 2;
    float *all = copy_of(bench, plain, (size_t)length * heads * size);
    for (int at = 0; at < length * heads; at++) {
        float *head = all + (size_t)at * size;
        if (norm.gain)
            normalize(head, (const float *)norm.gain, size, norm.epsilon);
        for (int i = 0, position = at / heads; i < pairs; i++) {
            double angle = (float)position * op->frequencies[i], a = head[i], b = head[i + pairs];
            head[i] = (float)(op->rotary_gain * (a * cos(angle) - b * sin(angle)));
            head[i + pairs] = (float)(op->rotary_gain * (b * cos(angle) + a * sin(angle)));
        }
    }
    return all;
}

static struct history random_history(struct bench *bench, const struct attend_op *op, int length)
{
    const struct heads *heads = &op->heads;
    struct history history = { length };
    history.q = random_floats(bench, (size_t)length * heads->queries * heads->key_size);
    history.k = random_floats(bench, (size_t)length * heads->keys * heads->key_size);
    history.v = random_floats(bench, (size_t)length * heads->keys * heads->value_size);
    history.turned_q = turned(bench, op, history.q, length, heads->queries, op->q_norm);
    history.turned_k = turned(bench, op, history.k, length, heads->keys, op->k_norm);
    for (int i = 0; i < howmany(length, PAGE_POSITIONS); i++)
        history.pages[i] = buffer(bench, bench->backend->page_bytes(bench->backend, heads), 1);
    return history;
}

static void assert_attended(const struct attend_op *op, const struct history *history, int position, int head,
                            const float *out, double slack)
{
    const struct heads *heads = &op->heads;
    const float *q = history->turned_q + ((size_t)position * heads->queries + head) * heads->key_size;
    double total = 0, sums[HEAD_MAX_SIZE] = { 0 };
    for (int at = position; at >= 0 && (!op->window || at > position - op->window); at--) {
        size_t index = (size_t)at * heads->keys + head / (heads->queries / heads->keys);
        double score = 0;
        for (int i = 0; i < heads->key_size; i++)
            score += (double)q[i] * history->turned_k[index * heads->key_size + i];
        double weight = exp(score * op->scale);
        total += weight;
        for (int i = 0; i < heads->value_size; i++)
            sums[i] += weight * history->v[index * heads->value_size + i];
    }
    for (int i = 0; i < heads->value_size; i++)
        assert_near(out[i], sums[i] / total, slack);
}

/* Runs a span of each history in one batch, and checks each span's first and last rows. */
static void attend_spans(struct bench *bench, struct attend_op op, const struct history *histories,
                         const struct span *spans)
{
    size_t q = (size_t)op.heads.queries * op.heads.key_size, k = (size_t)op.heads.keys * op.heads.key_size;
    size_t v = (size_t)op.heads.keys * op.heads.value_size, rows = (size_t)spans[0].rows + spans[1].rows;
    op.spans = spans;
    op.span_count = 2;
    op.q = buffer(bench, rows * q, 4);
    op.k = buffer(bench, rows * k, 4);
    op.v = buffer(bench, rows * v, 4);
    op.out = buffer(bench, rows * op.heads.queries * op.heads.value_size, 4);
    for (size_t i = 0, row = 0; i < 2; row += spans[i++].rows) {
        memcpy((float *)op.q + row * q, histories[i].q + spans[i].position * q, spans[i].rows * q * 4);
        memcpy((float *)op.k + row * k, histories[i].k + spans[i].position * k, spans[i].rows * k * 4);
        memcpy((float *)op.v + row * v, histories[i].v + spans[i].position * v, spans[i].rows * v * 4);
    }
    bench->backend->attend(bench->backend, &op);

    /* F16 pages round keys and values to one part in 2,000. */
    double slack = strcmp(bench->backend->kernels, "reference") == 0 ? 1e-5 : 1.5e-3;
    for (int i = 0, first = 0; i < 2; first += spans[i++].rows)
        for (int row = 0; row < spans[i].rows; row += row < 14 ? 1 : MAX(spans[i].rows - 1 - row, 1))
            for (int head = 0; head < op.heads.queries; head++)
                assert_attended(
                    &op, &histories[i], spans[i].position + row, head,
                    (float *)op.out + ((size_t)(first + row) * op.heads.queries + head) * op.heads.value_size, slack);
}

static void attend(void **state)
{
    struct bench *bench = *state;
    static const struct {
        struct heads heads;
        int rotary, window, length;
    } cases[] = {
        { { 1, 1, 2, 1 }, 2, 0, 70 },    { { 6, 2, 64, 64 }, 64, 0, 140 },  { { 14, 1, 10, 21 }, 4, 0, 90 },
        { { 2, 2, 24, 80 }, 0, 1, 70 },  { { 3, 1, 16, 16 }, 16, 5, 200 },  { { 2, 1, 8, 8 }, 8, 64, 200 },
        { { 2, 1, 8, 20 }, 8, 0, 1700 }, { { 1, 1, 8, 8 }, 8, 1030, 1300 }, { { 1, 1, 512, 512 }, 512, 0, 66 },
    };
    for (size_t c = 0; c < COUNT(cases); c++, clear(bench)) {
        struct attend_op op = {
            cases[c].heads,      .frequencies = random_floats(bench, 256),           .rotary = cases[c].rotary,
            .rotary_gain = 1.1f, .scale = 4 / sqrtf((float)cases[c].heads.key_size), .window = cases[c].window
        };
        if (c % 2) {
            op.q_norm = (struct norm){ on_device(random_floats(bench, op.heads.key_size)), 0.1f };
            op.k_norm = (struct norm){ on_device(random_floats(bench, op.heads.key_size)), 0.2f };
        }
        struct history histories[] = { random_history(bench, &op, cases[c].length), random_history(bench, &op, 200) };
        struct span spans[] = { { .pages = histories[0].pages }, { .rows = 1, .pages = histories[1].pages } };
        for (; spans[0].position < cases[c].length; spans[0].position += spans[0].rows, spans[1].position++) {
            int rows = ONE_OF(bench, 1, 1, 2, 13, cases[c].length / 6);
            spans[0].rows = MIN(rows, cases[c].length - spans[0].position);
            attend_spans(bench, op, histories, spans);
        }
    }
}

static void every_f16_is_read_exactly(void **state)
{
    struct bench *bench = *state;
    enum { ALL = 1 << 16 };
    uint16_t *bits = buffer(bench, ALL, 2);
    for (int i = 0; i < ALL; i++)
        bits[i] = (uint16_t)i;
    struct matrix matrix = { ENCODING_F16, ALL, 1, buffer(bench, encoding_packed_bytes(ENCODING_F16, ALL, 1), 1) };
    encoding_pack(ENCODING_F16, bits, ALL, 1, matrix.panels);
    float *out = buffer(bench, ALL, 4), one = 1;
    bench->backend->project(bench->backend,
                            &(struct project_op){ { on_device(&one), 1 }, 1, { matrix }, { on_device(out) }, 1 });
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

static void skip_mlp(struct backend *backend, const struct mlp_op *op)
{
    (void)backend, (void)op;
}

static void the_self_check_tells_sound_from_broken(void **state)
{
    struct backend *backend = ((struct bench *)*state)->backend, *reference = cpu_open("reference", 1);
    assert_true(selfcheck_agrees(backend, reference));
    reference->mlp = skip_mlp;
    assert_false(selfcheck_agrees(backend, reference));
    reference->close(reference);
}

int main(void)
{
    static struct bench bench;
    int failures = 0;
    for (int i = 0; cpu_tier_name(i); i++) {
        bench = (struct bench){ cpu_open(cpu_tier_name(i), 3), 1 };
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(project, &bench),
            cmocka_unit_test_prestate(a_row_has_the_same_bits_in_any_batch, &bench),
            cmocka_unit_test_prestate(embed_and_gather, &bench),
            cmocka_unit_test_prestate(mlp, &bench),
            cmocka_unit_test_prestate(route_and_experts, &bench),
            cmocka_unit_test_prestate(nan_scores_still_choose_real_experts, &bench),
            cmocka_unit_test_prestate(attend, &bench),
            cmocka_unit_test_prestate(every_f16_is_read_exactly, &bench),
            cmocka_unit_test_prestate(the_self_check_tells_sound_from_broken, &bench),
        };
        print_message("%s\n", cpu_tier_name(i));
        failures += cmocka_run_group_tests(tests, NULL, NULL);
        clear(&bench);
        bench.backend->close(bench.backend);
    }
    return failures != 0;
}
