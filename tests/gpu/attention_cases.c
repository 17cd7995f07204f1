/* Attention, over several calls. */
#include "tests/gpu/attention.h"

#include "tests/gpu/operands.h"

enum { FEW_SEQUENCES = 3, MANY_SEQUENCES = 40 };

static const struct op_spec BLOCKS[] = {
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

static void run_calls(struct attention *attention, const int (*calls)[FEW_SEQUENCES], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        attention_prepare(attention, calls[i], FEW_SEQUENCES);
        attention_enqueue(attention);
        attention_expect(attention);
    }
}

/* Prompts, single rows and mixtures of the two, which begin and end on both sides of the edges of pages. */
static void growing_case(struct rig *rig, const struct op_spec *spec)
{
    static const int calls[][FEW_SEQUENCES] = { { 1 },        { 62, 3 }, { 1, 1 },    { 1, 1, 1 },
                                                { 70, 1, 9 }, { 1 },     { 2, 0, 17 } };
    if (!case_begin(rig, "attend/%s/growing", spec->name))
        return;
    struct case_params test = { 80, .skewed = random_bool(&rig->bench) };
    run_calls(attention_new(rig, spec, test, 3 * PAGE_POSITIONS), calls, COUNT(calls));
    case_end(rig);
}

void check_attend(struct rig *rig, const struct op_spec *spec, struct case_params test, int context)
{
    const int calls[][FEW_SEQUENCES] = { { 1 }, { test.rows }, { 1, 1 } };
    test.rows = MAX(test.rows, PAGE_POSITIONS);
    struct attention *attention = attention_new(rig, spec, test, context + test.rows + 2);
    attention_skip(attention, 0, context);
    run_calls(attention, calls, COUNT(calls));
}

static void long_case(struct rig *rig, struct op_spec spec, struct case_params test, int context)
{
    if (!case_begin(rig, "attend/%s/%d-after-%d%s", spec.name, test.rows, context, test.poisoned ? "-nan" : ""))
        return;
    check_attend(rig, &spec, test, context);
    case_end(rig);
}

static void many_sequences_case(struct rig *rig, const struct op_spec *spec)
{
    if (!case_begin(rig, "attend/%s/many", spec->name))
        return;
    struct attention *attention =
        attention_new(rig, spec, (struct case_params){ 3 * MANY_SEQUENCES }, 11 * PAGE_POSITIONS);
    attention_skip(attention, MANY_SEQUENCES / 2, 10 * PAGE_POSITIONS);
    for (int most = 3; most > 0; most -= 2) {
        int rows[MANY_SEQUENCES];
        for (int i = 0; i < MANY_SEQUENCES; i++)
            rows[i] = 1 + (int)random_below(&rig->bench.seed, most);
        attention_prepare(attention, rows, MANY_SEQUENCES);
        attention_enqueue(attention);
        attention_expect(attention);
    }
    case_end(rig);
}

void small_attend_cases(struct rig *rig)
{
    for (size_t i = 0; i < COUNT(BLOCKS); i++) {
        growing_case(rig, &BLOCKS[i]);
        long_case(rig, BLOCKS[i], (struct case_params){ i % 2 ? 3 : 20 }, BLOCKS[i].window ? 1 << 17 : 1088);
    }
    many_sequences_case(rig, &BLOCKS[1]);
    long_case(rig, BLOCKS[1], (struct case_params){ 20, .poisoned = true }, PAGE_POSITIONS);

    struct heads plain = { 2, 1, 32, 32 }, largest = { 2, 1, MAX_HEAD_DIM, MAX_HEAD_DIM };
    long_case(rig, (struct op_spec){ "plain", .heads = plain, .rotary = 32 }, (struct case_params){ 2 }, 20032);
    long_case(rig, (struct op_spec){ "plain", .heads = plain, .sinks = true }, (struct case_params){ BATCH_MAX_ROWS },
              0);
    long_case(rig, (struct op_spec){ "wide-window", .heads = plain, .window = 1500 }, (struct case_params){ 9 }, 4096);
    long_case(rig, (struct op_spec){ "largest", .heads = largest, .rotary = MAX_HEAD_DIM, .normed = true },
              (struct case_params){ 18 }, PAGE_POSITIONS);
    long_case(rig, (struct op_spec){ "most-heads", .heads = { MAX_HEADS, 4, 8, 8 }, .sinks = true },
              (struct case_params){ 2 }, 0);
}
