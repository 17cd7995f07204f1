#include "tests/gpu/attention.h"

#include "tests/gpu/tolerance.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Scores are spread widely enough for single keys to matter, even among thousands. */
static const double SCORE_DEVIATION = 2.5;
static const float ROTARY_GAIN = 1.1f;

enum { DISTINCT_PAGES = 6, PICTURE_SIDE = 200 };

struct sequence {
    int position, length;
    struct devmem **pages[SIDES];
};

struct attention {
    struct rig *rig;
    struct piece piece;
    bool poisoned;
    enum pass pass;
    struct spot spots[BATCH_MAX_ROWS];
    struct attend_op ops[SIDES];
    struct span spans[SIDES][SEQUENCES];
    struct twin q, k, v, out; /* a call's rows are the last of each, so that an overrun leaves them */
    struct sequence sequences[SEQUENCES];
    int page_count;    /* that a sequence has room for */
    int rows, longest; /* of the last call */
};

struct attention *attention_new(struct rig *rig, const struct piece *piece, struct trial trial, int context)
{
    struct heads heads = piece->heads;
    size_t size = trial.rows * sizeof(float);
    struct attention *attention = buffer(&rig->bench, 1, sizeof *attention);
    *attention = (struct attention){ rig, *piece, trial.poisoned, .page_count = howmany(context, PAGE_POSITIONS) };
    attention->q = twin_blank(rig, size * heads.queries * heads.key_size, trial.skewed);
    attention->k = twin_blank(rig, size * heads.keys * heads.key_size, trial.skewed);
    attention->v = twin_blank(rig, size * heads.keys * heads.value_size, trial.skewed);
    attention->out = twin_blank(rig, size * heads.queries * heads.value_size, trial.skewed);
    rig->nan_is_due = trial.poisoned;

    float *frequencies = buffer(&rig->bench, piece->rotary / 2, sizeof *frequencies);
    for (int i = 0; i < piece->rotary / 2; i++)
        frequencies[i] = powf(1e4f, -2.0f * (float)i / (float)piece->rotary);
    struct twin none = { 0 }, sinks = piece->sinks ? twin_random(rig, heads.queries) : none;
    struct twin q_gain = piece->normed ? twin_random(rig, heads.key_size) : none;
    struct twin k_gain = piece->normed ? twin_random(rig, heads.key_size) : none;
    for (int side = 0; side < SIDES; side++) /* an element's mean square is 1/3, normalised or not */
        attention->ops[side] = (struct attend_op){ .heads = heads,
                                                   .q_norm = { q_gain.on[side], 0.01f },
                                                   .k_norm = { k_gain.on[side], 0.03f },
                                                   .frequencies = frequencies,
                                                   .rotary = piece->rotary,
                                                   .rotary_gain = ROTARY_GAIN,
                                                   .scale = (float)(3 * SCORE_DEVIATION / sqrt(heads.key_size)),
                                                   .window = piece->window,
                                                   .sinks = sinks.on[side],
                                                   .ahead = piece->ahead,
                                                   .spots = piece->spotted ? attention->spots : NULL };
    return attention;
}

/* Pages that the window has left are taken away, and new ones are full of NaN. */
static void turn_pages(struct attention *attention, struct sequence *sequence, int rows, int window)
{
    struct rig *rig = attention->rig;
    size_t sizes[SIDES], table_size = attention->page_count * sizeof(struct devmem *);
    for (int side = 0; side < SIDES; side++) {
        sizes[side] = rig->backends[side]->page_bytes(rig->backends[side], &attention->piece.heads);
        if (!sequence->pages[side])
            sequence->pages[side] = memset(buffer(&rig->bench, table_size, 1), 0, table_size);
        for (int page = 0; window && page < (sequence->position + 1 - window) / PAGE_POSITIONS; page++)
            sequence->pages[side][page] = NULL;
    }
    for (int page = howmany(sequence->length, PAGE_POSITIONS);
         page < howmany(sequence->position + rows, PAGE_POSITIONS); page++) {
        struct twin twin = twin_opaque(rig, sizes);
        for (int side = 0; side < SIDES; side++)
            sequence->pages[side][page] = twin.on[side];
    }
}

static struct twin last_rows(const struct attention *attention, struct twin twin, int heads, int size)
{
    return twin_tail(twin, sizeof(float) * attention->rows * heads * size);
}

static struct twin fill_rows(struct attention *attention, struct twin twin, int heads, int size, bool poisoned)
{
    struct bench *bench = &attention->rig->bench;
    twin = last_rows(attention, twin, heads, size);
    size_t count = twin.size / sizeof(float), kept = bench->buffer_count;
    float *values = random_floats(bench, count);
    if (poisoned)
        values[random_below(&bench->seed, count)] = NAN;
    twin_upload(attention->rig, twin, values);
    clear_after(bench, kept);
    return twin;
}

static void prepare(struct attention *attention, struct sequence *sequences, const int *rows, int count, int window)
{
    int span_count = attention->rows = attention->longest = 0;
    for (int i = 0; i < count; i++) {
        if (!rows[i])
            continue;
        turn_pages(attention, &sequences[i], rows[i], attention->pass == STORING ? 0 : window);
        sequences[i].length = MAX(sequences[i].length, sequences[i].position + rows[i]);
        for (int side = 0; side < SIDES; side++)
            attention->spans[side][span_count] =
                (struct span){ rows[i], sequences[i].position, sequences[i].pages[side], sequences[i].length };
        span_count++;
        sequences[i].position += rows[i];
        attention->rows += rows[i];
        attention->longest = MAX(attention->longest, sequences[i].length);
    }
    uint64_t *seed = &attention->rig->bench.seed;
    for (int row = 0; row < attention->rows && attention->piece.spotted; row++) {
        attention->spots[row].row = (int32_t)random_below(seed, PICTURE_SIDE);
        attention->spots[row].column = (int32_t)random_below(seed, PICTURE_SIDE);
    }

    struct heads heads = attention->piece.heads;
    struct twin q = fill_rows(attention, attention->q, heads.queries, heads.key_size, attention->poisoned);
    struct twin k = fill_rows(attention, attention->k, heads.keys, heads.key_size, false);
    struct twin v = fill_rows(attention, attention->v, heads.keys, heads.value_size, false);
    struct twin out = last_rows(attention, attention->out, heads.queries, heads.value_size);
    twin_erase(attention->rig, out);
    for (int side = 0; side < SIDES; side++) {
        struct attend_op *op = &attention->ops[side];
        op->q = attention->pass == STORING ? NULL : q.on[side];
        op->k = attention->pass == ATTENDING ? NULL : k.on[side];
        op->v = op->k ? v.on[side] : NULL;
        op->out = op->q ? out.on[side] : NULL;
        op->spans = attention->spans[side];
        op->span_count = span_count;
        op->window = window;
    }
}

void attention_prepare(struct attention *attention, const int *rows, int count)
{
    prepare(attention, attention->sequences, rows, count, attention->piece.window);
}

void attention_give(struct attention *attention)
{
    for (int side = 0; side < SIDES; side++)
        attention->rig->backends[side]->attend(attention->rig->backends[side], &attention->ops[side]);
}

/* Each new page stands for a stretch of the past, so that to leave out any stretch changes the result. */
void attention_skip(struct attention *attention, int index, int position)
{
    struct sequence *sequence = &attention->sequences[index];
    struct heads heads = attention->piece.heads;
    int room = (int)(attention->q.size / sizeof(float)) / (heads.queries * heads.key_size);
    int first = sequence->position / PAGE_POSITIONS, last = position / PAGE_POSITIONS;
    if (attention->piece.window)
        first = MAX(first, (position - attention->piece.window) / PAGE_POSITIONS);
    turn_pages(attention, sequence, 0, 0);
    for (int page = first, made = 0; page < last; made++) {
        struct sequence filler = { 0 };
        while (filler.position < PAGE_POSITIONS) {
            prepare(attention, &filler, &(int){ MIN(room, PAGE_POSITIONS - filler.position) }, 1, 1);
            attention_give(attention);
            if (rig_has_card(attention->rig)) /* or its notes would have to move, and with them every graph */
                attention->rig->backends[SUBJECT]->submit(attention->rig->backends[SUBJECT]);
        }
        for (int end = page + howmany(last - page, DISTINCT_PAGES - made); page < end; page++)
            for (int side = 0; side < SIDES; side++)
                sequence->pages[side][page] = filler.pages[side][0];
    }
    sequence->position = sequence->length = position;
}

void attention_set_pass(struct attention *attention, enum pass pass)
{
    attention->pass = pass;
}

void attention_rewind(struct attention *attention, int index, int position)
{
    attention->sequences[index].position = position;
}

/* The root of the sum of a query's squared probabilities, by which independent errors of its keys shrink. Values are
 * random with a mean square of 1/3, so a long enough result shows it, and surely within a factor of two. */
static double concentration(const float *result, int size)
{
    double squares = 0;
    for (int i = 0; i < size; i++)
        squares += (double)result[i] * result[i];
    return size < 32 ? 1 : fmin(2 * sqrt(3 * squares / size), 1);
}

/* Queries, keys, probabilities and values may each be rounded to F16. The first two move a score in proportion to its
 * deviation, and so a probability, relatively, by as much. Tensor cores cut a sum short once for every 16 keys. */
void attention_expect(struct attention *attention)
{
    struct rig *rig = attention->rig;
    struct heads heads = attention->piece.heads;
    size_t kept = rig->bench.buffer_count;
    struct twin out = last_rows(attention, attention->out, heads.queries, heads.value_size);
    double rounding = 0x1p-11 / sqrt(3), of_scores = SCORE_DEVIATION * ROTARY_GAIN * ROTARY_GAIN;
    double deviation = rounding * sqrt(2 * of_scores * of_scores + 2) / sqrt(3);
    double summing = (attention->longest / 16.0 + 16) * 2 * FLT_EPSILON;

    float *slacks = twin_download(rig, out, REFERENCE);
    for (float *head = slacks; head < slacks + out.size / sizeof(float); head += heads.value_size) {
        float slack = (float)((DEVIATIONS * deviation + summing) * concentration(head, heads.value_size));
        for (int i = 0; i < heads.value_size; i++)
            head[i] = slack;
    }
    expect_twins(rig, "out", out, (size_t)heads.queries * heads.value_size, slacks);
    clear_after(&rig->bench, kept);
}
