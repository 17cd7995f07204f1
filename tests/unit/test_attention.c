/* Attention on every tier. */
#include "tests/unit/bench.h"

#include <math.h>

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
    double total = op->sinks ? exp((double)((const float *)op->sinks)[head]) : 0, sums[HEAD_MAX_SIZE] = { 0 };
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
        if (c % 3 != 2)
            op.sinks = on_device(random_floats(bench, op.heads.queries));
        struct history histories[] = { random_history(bench, &op, cases[c].length), random_history(bench, &op, 200) };
        struct span spans[] = { { .pages = histories[0].pages }, { .rows = 1, .pages = histories[1].pages } };
        for (; spans[0].position < cases[c].length; spans[0].position += spans[0].rows, spans[1].position++) {
            int rows = ONE_OF(bench, 1, 1, 2, 13, cases[c].length / 6);
            spans[0].rows = MIN(rows, cases[c].length - spans[0].position);
            attend_spans(bench, op, histories, spans);
        }
    }
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(attend),
    };
    return run_on_each_tier(tests, COUNT(tests));
}
