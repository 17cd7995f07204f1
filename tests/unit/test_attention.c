/* Attention on every instruction set. */
#include "tests/unit/bench.h"

#include <limits.h>
#include <math.h>

/* One sequence: every position's queries, keys and values, before and after the norm and the rotation. */
struct history {
    int length;
    float *q, *k, *v, *turned_q, *turned_k;
    struct pos2d *pos2d; /* or NULL */
    struct devmem **pages;
};

static float *turned(struct bench *bench, const struct attend_op *op, const struct history *history, const float *plain,
                     int heads, struct norm norm)
{
    int size = op->heads.head_dim, pairs = op->rotary / 2, length = history->length;
    float *all = copy_of(bench, plain, (size_t)length * heads * size);
    for (int at = 0; at < length * heads; at++) {
        float *head = all + (size_t)at * size;
        if (norm.gain)
            normalize(head, (const float *)norm.gain, size, norm.epsilon);
        for (int i = 0, position = at / heads; i < pairs; i++) {
            int place = position;
            if (history->pos2d)
                place = i < pairs / 2 ? history->pos2d[position].row : history->pos2d[position].column;
            double angle = (float)place * op->frequencies[i], a = head[i], b = head[i + pairs];
            head[i] = (float)(op->rotary_gain * (a * cos(angle) - b * sin(angle)));
            head[i + pairs] = (float)(op->rotary_gain * (b * cos(angle) + a * sin(angle)));
        }
    }
    return all;
}

/* The history is an image's if `columns` is not 0. */
static struct history random_history(struct bench *bench, const struct attend_op *op, int length, int columns)
{
    const struct heads *heads = &op->heads;
    struct history history = { length, .pos2d = columns ? buffer(bench, length, sizeof(struct pos2d)) : NULL };
    for (int i = 0; columns && i < length; i++)
        history.pos2d[i] = (struct pos2d){ i / columns, i % columns };
    history.q = random_floats(bench, (size_t)length * heads->n_heads * heads->head_dim);
    history.k = random_floats(bench, (size_t)length * heads->n_kv_heads * heads->head_dim);
    history.v = random_floats(bench, (size_t)length * heads->n_kv_heads * heads->v_head_dim);
    history.turned_q = turned(bench, op, &history, history.q, heads->n_heads, op->q_norm);
    history.turned_k = turned(bench, op, &history, history.k, heads->n_kv_heads, op->k_norm);
    history.pages = buffer(bench, howmany(length, PAGE_POSITIONS), sizeof *history.pages);
    for (int i = 0; i < howmany(length, PAGE_POSITIONS); i++)
        history.pages[i] = buffer(bench, bench->backend->page_bytes(bench->backend, heads), 1);
    return history;
}

static void assert_attended(const struct attend_op *op, const struct history *history, int position, int head,
                            const float *out, double tolerance)
{
    const struct heads *heads = &op->heads;
    const float *q = history->turned_q + ((size_t)position * heads->n_heads + head) * heads->head_dim;
    double total = op->sinks ? exp((double)((const float *)op->sinks)[head]) : 0, sums[MAX_HEAD_DIM] = { 0 };
    for (int at = position + MIN(op->lookahead, history->length - 1 - position);
         at >= 0 && (!op->window || at > position - op->window); at--) {
        size_t index = (size_t)at * heads->n_kv_heads + head / (heads->n_heads / heads->n_kv_heads);
        double score = 0;
        for (int i = 0; i < heads->head_dim; i++)
            score += (double)q[i] * history->turned_k[index * heads->head_dim + i];
        double weight = exp(score * op->scale);
        total += weight;
        for (int i = 0; i < heads->v_head_dim; i++)
            sums[i] += weight * history->v[index * heads->v_head_dim + i];
    }
    for (int i = 0; i < heads->v_head_dim; i++)
        assert_near(out[i], sums[i] / total, tolerance);
}

static bool is_reference(const struct bench *bench)
{
    return strcmp(bench->backend->kernels, "reference") == 0;
}

/* F16 pages round keys and values to one part in 2,000. */
static double tolerance_of(const struct bench *bench)
{
    return is_reference(bench) ? 1e-5 : 1.5e-3;
}

enum { STORE = 1, ATTEND = 2 };

/* Runs a span of each history in one batch, and returns the output. */
static const float *run_spans(struct bench *bench, struct attend_op op, const struct history *histories,
                              const struct span *spans, int count, int work)
{
    size_t q = (size_t)op.heads.n_heads * op.heads.head_dim, k = (size_t)op.heads.n_kv_heads * op.heads.head_dim;
    size_t v = (size_t)op.heads.n_kv_heads * op.heads.v_head_dim, rows = 0;
    for (int i = 0; i < count; i++)
        rows += spans[i].rows;
    float *qs = buffer(bench, rows * q, 4), *ks = buffer(bench, rows * k, 4), *vs = buffer(bench, rows * v, 4);
    struct pos2d *pos2d = histories->pos2d ? buffer(bench, rows, sizeof *pos2d) : NULL;
    for (int i = 0, row = 0; i < count; row += spans[i++].rows) {
        memcpy(qs + row * q, histories[i].q + spans[i].position * q, spans[i].rows * q * 4);
        memcpy(ks + row * k, histories[i].k + spans[i].position * k, spans[i].rows * k * 4);
        memcpy(vs + row * v, histories[i].v + spans[i].position * v, spans[i].rows * v * 4);
        if (pos2d)
            memcpy(pos2d + row, histories[i].pos2d + spans[i].position, spans[i].rows * sizeof *pos2d);
    }
    op.spans = spans;
    op.span_count = count;
    op.pos2d = pos2d;
    if (work & STORE) {
        op.k = on_device(ks);
        op.v = on_device(vs);
    }
    if (work & ATTEND) {
        op.q = on_device(qs);
        op.out = buffer(bench, rows * op.heads.n_heads * op.heads.v_head_dim, 4);
    }
    bench->backend->attend(bench->backend, &op);
    return (const float *)op.out;
}

/* Checks each span's first and last rows. */
static void attend_spans(struct bench *bench, struct attend_op op, const struct history *histories,
                         const struct span *spans, int count, int work)
{
    const float *out = run_spans(bench, op, histories, spans, count, work);
    for (int i = 0, first = 0; i < count; first += spans[i++].rows)
        for (int row = 0; row < spans[i].rows; row += row < 14 ? 1 : MAX(spans[i].rows - 1 - row, 1))
            for (int head = 0; head < op.heads.n_heads; head++)
                assert_attended(&op, &histories[i], spans[i].position + row, head,
                                out + ((size_t)(first + row) * op.heads.n_heads + head) * op.heads.v_head_dim,
                                tolerance_of(bench));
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
            .rotary_gain = 1.1f, .scale = 4 / sqrtf((float)cases[c].heads.head_dim), .window = cases[c].window
        };
        if (c % 2) {
            op.q_norm = (struct norm){ on_device(random_floats(bench, op.heads.head_dim)), 0.1f };
            op.k_norm = (struct norm){ on_device(random_floats(bench, op.heads.head_dim)), 0.2f };
        }
        if (c % 3 != 2)
            op.sinks = on_device(random_floats(bench, op.heads.n_heads));
        struct history histories[] = { random_history(bench, &op, cases[c].length, 0),
                                       random_history(bench, &op, 200, 0) };
        struct span spans[] = { { .pages = histories[0].pages }, { .rows = 1, .pages = histories[1].pages } };
        for (; spans[0].position < cases[c].length; spans[0].position += spans[0].rows, spans[1].position++) {
            int rows = ONE_OF(bench, 1, 1, 2, 13, cases[c].length / 6);
            spans[0].rows = MIN(rows, cases[c].length - spans[0].position);
            attend_spans(bench, op, histories, spans, 2, STORE | ATTEND);
        }
    }
}

static struct history stored_history(struct bench *bench, const struct attend_op *op, int length, int columns)
{
    struct history history = random_history(bench, op, length, columns);
    size_t kept = bench->buffer_count;
    for (int at = 0; at < length; at += BATCH_MAX_ROWS, clear_after(bench, kept))
        run_spans(bench, *op, &history, &(struct span){ MIN(BATCH_MAX_ROWS, length - at), at, history.pages }, 1,
                  STORE);
    return history;
}

static void a_stored_sequence_attends_with_lookahead(void **state)
{
    struct bench *bench = *state;
    static const struct {
        struct heads heads;
        int rotary, window, lookahead, length, columns;
    } cases[] = {
        { { 2, 2, 80, 80 }, 80, 0, INT_MAX, 135, 9 }, { { 4, 1, 64, 64 }, 64, 65, 64, 203, 7 },
        { { 3, 1, 10, 21 }, 6, 0, 1, 65, 5 },         { { 1, 1, 8, 8 }, 8, 1, INT_MAX, 1101, 0 },
        { { 2, 1, 8, 20 }, 8, 0, INT_MAX, 1601, 40 }, { { 1, 1, 8, 8 }, 4, 600, 599, 1700, 0 },
    };
    for (size_t c = 0; c < COUNT(cases); c++, clear(bench)) {
        struct attend_op op = { cases[c].heads,
                                .frequencies = random_floats(bench, 40),
                                .rotary = cases[c].rotary,
                                .rotary_gain = 1,
                                .scale = 4 / sqrtf((float)cases[c].heads.head_dim),
                                .window = cases[c].window,
                                .lookahead = cases[c].lookahead };
        if (c % 2) {
            op.q_norm = op.k_norm = (struct norm){ on_device(random_floats(bench, op.heads.head_dim)), 0.1f };
            op.sinks = on_device(random_floats(bench, op.heads.n_heads));
        }
        int length = cases[c].length, columns = cases[c].columns;
        struct history histories[] = { stored_history(bench, &op, length, columns),
                                       stored_history(bench, &op, 3, columns) };
        struct span spans[] = { { 0, 0, histories[0].pages, length }, { 3, 0, histories[1].pages, 3 } };
        for (; spans[0].position < length; spans[0].position += spans[0].rows) {
            int rows = ONE_OF(bench, 1, 13, length / 4);
            spans[0].rows = MIN(rows, length - spans[0].position);
            attend_spans(bench, op, histories, spans, 2, ATTEND);
        }
    }
}

static void short_sequences_see_all_of_themselves(void **state)
{
    struct bench *bench = *state;
    enum { ROWS = 4, SPANS = BATCH_MAX_ROWS / ROWS };
    struct attend_op op = { { 2, 2, 16, 16 }, .frequencies = random_floats(bench, 8),
                            .rotary = 16,     .rotary_gain = 1,
                            .scale = 1,       .lookahead = INT_MAX };
    struct history histories[SPANS];
    struct span spans[SPANS];
    for (int i = 0; i < SPANS; i++) {
        histories[i] = random_history(bench, &op, ROWS, 0);
        spans[i] = (struct span){ ROWS, 0, histories[i].pages, ROWS };
    }
    attend_spans(bench, op, histories, spans, SPANS, STORE | ATTEND);
    clear(bench);
}

/* Compares every `stride`th row of the spans, which are all of one stored history, with the same row alone. */
static void assert_same_alone(struct bench *bench, const struct attend_op *op, const struct history *history,
                              const struct span *spans, int count, int stride)
{
    size_t width = (size_t)op->heads.n_heads * op->heads.v_head_dim, kept = bench->buffer_count;
    const float *together = run_spans(bench, *op, (struct history[]){ *history, *history }, spans, count, ATTEND);
    for (const struct span *span = spans; span < spans + count; together += span++->rows * width) {
        for (int row = 0; row < span->rows; row += stride) {
            const float *alone =
                run_spans(bench, *op, history, &(struct span){ 1, span->position + row, span->pages }, 1, ATTEND);
            assert_memory_equal(together + row * width, alone, width * sizeof *alone);
            assert_attended(op, history, span->position + row, 0, alone, tolerance_of(bench));
        }
    }
    clear_after(bench, kept);
}

/* The edges are where lines end, and where keys are cut into more parts or larger ones. */
static void a_row_has_the_same_bits_among_sixteen(void **state)
{
    struct bench *bench = *state;
    static const int edges[] = { 64, 512, 1024, 1536, 8192, 16384 }, windows[] = { 0, 5, 128, 1030, 8200 };
    struct attend_op op = { { 2, 1, 4, 5 }, .scale = 2, .sinks = on_device(random_floats(bench, 2)) };
    struct history history = stored_history(bench, &op, 16400, 0);
    for (size_t w = 0; w < COUNT(windows); w++) {
        op.window = windows[w];
        for (size_t e = 0; e < COUNT(edges); e++) {
            struct span spans[] = { { 16, edges[e] - 9, history.pages },
                                    { 1, edges[(e + 3) % COUNT(edges)], history.pages } };
            assert_same_alone(bench, &op, &history, spans, 1, 1);
            spans[0] = (struct span){ 3, edges[e] - 2, history.pages };
            assert_same_alone(bench, &op, &history, spans, 2, 1);
        }
        /* Here it is the window's start that crosses the end of a line. */
        assert_same_alone(bench, &op, &history, &(struct span){ 16, op.window + 504, history.pages }, 1, 1);
    }
    clear(bench);
}

/* So many heads that the partial results have no room to split the keys of sixteen rows in two. */
static void a_row_of_many_heads_has_the_same_bits_among_sixteen(void **state)
{
    struct bench *bench = *state;
    if (is_reference(bench)) /* the reference would take seconds */
        return;
    struct attend_op op = { { 288, 1, 2, 256 }, .scale = 2 };
    struct history history = stored_history(bench, &op, 1040, 0);
    assert_same_alone(bench, &op, &history, &(struct span){ 16, 1024, history.pages }, 1, 15);
    clear(bench);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(attend),
        cmocka_unit_test(a_stored_sequence_attends_with_lookahead),
        cmocka_unit_test(short_sequences_see_all_of_themselves),
        cmocka_unit_test(a_row_has_the_same_bits_among_sixteen),
        cmocka_unit_test(a_row_of_many_heads_has_the_same_bits_among_sixteen),
    };
    return run_on_each_isa(tests, COUNT(tests));
}
