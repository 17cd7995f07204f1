/* Attention, over several calls. */
#include "tests/gpu/attention.h"

#include "tests/gpu/operands.h"

enum { TALKERS = 3, CROWD = 40 };

static const struct piece BLOCKS[] = {
    { "least", .heads = { 1, 1, 2, 1 } },
    { "ragged", .heads = { 6, 2, 22, 13 }, .rotary = 10, .normed = true, .sinks = true },
    { "ragged-window", .heads = { 5, 1, 40, 50 }, .rotary = 40, .window = 7 },
    { "single", .heads = { 2, 2, 32, 32 }, .rotary = 32, .window = 1 },
    { "granite", .heads = { 6, 2, 64, 64 }, .rotary = 64 },
    { "gpt-oss", .heads = { 8, 1, 64, 64 }, .rotary = 64, .window = 64, .sinks = true },
    { "qwen", .heads = { 2, 1, 128, 128 }, .rotary = 128, .normed = true },
    { "mimo", .heads = { 2, 1, 192, 128 }, .rotary = 64, .window = 65, .sinks = true },
    { "crowded", .heads = { 19, 1, 16, 16 }, .window = 100 },
};

static void run_calls(struct attention *attention, const int (*calls)[TALKERS], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        attention_prepare(attention, calls[i], TALKERS);
        attention_give(attention);
        attention_expect(attention);
    }
}

/* Prompts, single rows and mixtures of the two, which begin and end on both sides of the edges of pages. */
static void growing_case(struct rig *rig, const struct piece *piece)
{
    static const int calls[][TALKERS] = { { 1 }, { 62, 3 }, { 1, 1 }, { 1, 1, 1 }, { 70, 1, 9 }, { 1 }, { 2, 0, 17 } };
    if (!case_begin(rig, "attend/%s/growing", piece->name))
        return;
    struct trial trial = { 80, .skewed = toss(&rig->bench) };
    run_calls(attention_new(rig, piece, trial, 3 * PAGE_POSITIONS), calls, COUNT(calls));
    case_end(rig);
}

void check_attend(struct rig *rig, const struct piece *piece, struct trial trial, int context)
{
    const int calls[][TALKERS] = { { 1 }, { trial.rows }, { 1, 1 } };
    trial.rows = MAX(trial.rows, PAGE_POSITIONS);
    struct attention *attention = attention_new(rig, piece, trial, context + trial.rows + 2);
    attention_skip(attention, 0, context);
    run_calls(attention, calls, COUNT(calls));
}

static void long_case(struct rig *rig, struct piece piece, struct trial trial, int context)
{
    if (!case_begin(rig, "attend/%s/%d-after-%d%s", piece.name, trial.rows, context, trial.poisoned ? "-nan" : ""))
        return;
    check_attend(rig, &piece, trial, context);
    case_end(rig);
}

static void many_sequences_case(struct rig *rig, const struct piece *piece)
{
    if (!case_begin(rig, "attend/%s/many", piece->name))
        return;
    struct attention *attention = attention_new(rig, piece, (struct trial){ 3 * CROWD }, 11 * PAGE_POSITIONS);
    attention_skip(attention, CROWD / 2, 10 * PAGE_POSITIONS);
    for (int most = 3; most > 0; most -= 2) {
        int rows[CROWD];
        for (int i = 0; i < CROWD; i++)
            rows[i] = 1 + (int)random_below(&rig->bench.seed, most);
        attention_prepare(attention, rows, CROWD);
        attention_give(attention);
        attention_expect(attention);
    }
    case_end(rig);
}

void small_attend_cases(struct rig *rig)
{
    for (size_t i = 0; i < COUNT(BLOCKS); i++) {
        growing_case(rig, &BLOCKS[i]);
        long_case(rig, BLOCKS[i], (struct trial){ i % 2 ? 3 : 20 }, BLOCKS[i].window ? 1 << 17 : 1088);
    }
    many_sequences_case(rig, &BLOCKS[1]);
    long_case(rig, BLOCKS[1], (struct trial){ 20, .poisoned = true }, PAGE_POSITIONS);

    struct heads plain = { 2, 1, 32, 32 }, largest = { 2, 1, HEAD_MAX_SIZE, HEAD_MAX_SIZE };
    long_case(rig, (struct piece){ "plain", .heads = plain, .rotary = 32 }, (struct trial){ 2 }, 20032);
    long_case(rig, (struct piece){ "plain", .heads = plain, .sinks = true }, (struct trial){ BATCH_MAX_ROWS }, 0);
    long_case(rig, (struct piece){ "wide-window", .heads = plain, .window = 1500 }, (struct trial){ 9 }, 4096);
    long_case(rig, (struct piece){ "largest", .heads = largest, .rotary = HEAD_MAX_SIZE, .normed = true },
              (struct trial){ 18 }, PAGE_POSITIONS);
    long_case(rig, (struct piece){ "most-heads", .heads = { MAX_HEADS, 4, 8, 8 }, .sinks = true }, (struct trial){ 2 },
              0);
}
