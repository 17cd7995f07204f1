/* Experts as a cache: passes that share few slots while those are resized, and reads and allocations that fail. Every
 * result is held against transformers', or for a long pass against ordinary passes. */
#include "tests/unit/support.h"

#include "engine/long_pass.h"
#include "engine/sampler.h"
#include "kernels/cpu/cpu.h"
#include "models/model_info.h"

#include <math.h>

enum { TOKENS = 120 };

struct rig {
    struct memory_budget budget;
    struct account account;
    struct model_info *info;
    struct engine *engine;
    struct state_pool *pool;
    struct json_object *expected;
    int32_t tokens[TOKENS];
};

/* Half of the stages of a `split` model are in an engine of their own, as beside a GPU. */
static void open_rig(struct rig *rig, const char *name, bool split)
{
    AUTO_FREE char *folder = xformat("tests/fixtures/checkpoints/%s", name);
    AUTO_FREE char *results = xformat("checkpoints/%s.json", name);
    AUTO(fileset) *files = fileset_of_folder(folder);
    struct err err;
    *rig =
        (struct rig){ { cpu_open("reference", 1), UINT64_MAX }, { &rig->budget }, .expected = fixture_json(results) };
    assert_ok(model_info_open(files, MODEL_INFO_WHOLE, &rig->info, &err), err);
    struct placement placement = { &rig->account, .host = &rig->account,
                                   .cpu_stages = split ? stage_count(rig->info->model) / 2 : 0 };
    assert_ok(engine_load(rig->info->model, &placement, &(struct load_progress){ 0 }, &rig->engine, &err), err);
    rig->pool = state_pool_new(rig->info->model, &rig->account);
    for (size_t i = 0; i < TOKENS; i++)
        rig->tokens[i] = json_object_get_int(json_item(json_get(rig->expected, "tokens"), i));
}

static void close_rig(struct rig *rig)
{
    state_pool_free(rig->pool);
    engine_free(rig->engine);
    assert_int_equal(rig->budget.used, 0);
    model_info_free(rig->info);
    json_object_put(rig->expected);
    rig->budget.backend->close(rig->budget.backend);
}

/* A pass that works through the tokens again and again. */
struct reader {
    struct pass *pass;
    struct batch_entry entry;
    int finished;
};

static void begin(struct rig *rig, struct reader *reader, int count, bool afresh)
{
    struct err err;
    struct sequence *sequence = reader->entry.sequence;
    if (!reader->pass)
        assert_ok(pass_new(rig->engine, BATCH_MAX_ROWS, &reader->pass, &err), err);
    if (afresh || sequence->length + count >= TOKENS) {
        sequence_free(sequence);
        sequence = sequence_new(rig->pool);
    }
    reader->entry = (struct batch_entry){ sequence, rig->tokens + sequence->length, count };
    assert_ok(sequence_reserve(sequence, count, &err), err);
    pass_begin(reader->pass, &reader->entry, 1);
}

static enum pass_status advance(struct rig *rig, struct reader *reader, struct err *err)
{
    enum pass_status status = pass_advance(reader->pass, err);
    if (status != PASS_FINISHED)
        return status;
    int length = reader->entry.sequence->length;
    pass_predict(reader->pass, &(int32_t){ reader->entry.count - 1 }, 1);
    const float *logits = pass_logits(reader->pass, 0);
    double got = logits[rig->tokens[length]] - logits_normalizer(logits, rig->info->model->vocab_size);
    assert_true(fabs(got - json_object_get_double(json_item(json_get(rig->expected, "logprobs"), length - 1))) < 2e-4);
    reader->finished++;
    return status;
}

static void end(struct reader *reader)
{
    pass_free(reader->pass);
    sequence_free(reader->entry.sequence);
}

TEST(passes_share_any_number_of_slots_in_any_order)
{
    static const char *const names[] = { "gpt_oss-mxfp4", "nemotron_h_omni-modelopt-fp8",
                                         "nemotron_h",    "mimo_v2-mxfp4",
                                         "qwen4_moe",     "gemma4",
                                         "glm4_moe_lite" };
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(names); i++) {
        struct rig rig;
        struct reader readers[3] = { { 0 } };
        struct err err;
        open_rig(&rig, names[i], false);
        for (size_t j = 0; j < COUNT(readers); j++)
            begin(&rig, &readers[j], 30, true);
        while (readers[0].finished + readers[1].finished + readers[2].finished < 60) {
            struct reader *reader = &readers[random_below(&seed, COUNT(readers))];
            size_t event = random_below(&seed, 60);
            if (event < 3) { /* at times with too little budget to grow */
                rig.budget.limit = event ? UINT64_MAX : rig.budget.used;
                engine_resize(rig.engine, random_below(&seed, engine_experts(rig.engine).bytes.max * 5 / 4));
                rig.budget.limit = UINT64_MAX;
            }
            enum pass_status status = advance(&rig, reader, &err);
            assert_int_not_equal(status, PASS_FAILED);
            if (status == PASS_FINISHED || event == 3)
                begin(&rig, reader, random_below(&seed, 3) ? 1 : 20, status != PASS_FINISHED);
        }
        assert_true(engine_experts(rig.engine).hits > 0 && engine_experts(rig.engine).misses > 0);
        for (size_t j = 0; j < COUNT(readers); j++)
            end(&readers[j]);
        close_rig(&rig);
    }
}

static enum pass_status run(struct rig *rig, struct reader *reader, int count, bool afresh, struct err *err)
{
    enum pass_status status;
    begin(rig, reader, count, afresh);
    while ((status = advance(rig, reader, err)) <= PASS_WAITING)
        continue;
    return status;
}

TEST(a_read_that_fails_leaves_no_half_expert_behind)
{
    struct rig rig;
    struct reader reader = { 0 };
    struct err err;
    open_rig(&rig, "nemotron_h", false);
    int failures = 0;
    for (int expert = 0; expert < 9; expert++) {
        AUTO_FREE char *name = xformat("backbone.layers.1.mixer.experts.%d.down_proj.weight", expert);
        struct tensor *tensor = (struct tensor *)checkpoint_find(rig.info->checkpoint, name);
        engine_resize(rig.engine, 0);
        engine_resize(rig.engine, UINT64_MAX);
        tensor->offset += 1 << 30;
        if (run(&rig, &reader, 100, true, &err) == PASS_FAILED) {
            assert_non_null(strstr(err.msg, name));
            failures++;
        }
        tensor->offset -= 1 << 30;
        assert_int_equal(run(&rig, &reader, 100, true, &err), PASS_FINISHED);
    }
    assert_true(failures >= 5); /* two may have been there, and two never chosen */
    end(&reader);
    close_rig(&rig);
}

TEST(what_was_last_used_outlasts_a_shrinking)
{
    struct rig rig;
    struct reader reader = { 0 };
    struct err err;
    open_rig(&rig, "nemotron_h", false); /* one mixture, with 3 of 9 experts for a token */
    uint64_t all = engine_experts(rig.engine).bytes.max;
    engine_resize(rig.engine, all / 9 * 3);
    engine_resize(rig.engine, all / 9 * 8);
    run(&rig, &reader, 100, true, &err);
    run(&rig, &reader, 1, true, &err);
    engine_resize(rig.engine, all / 9 * 3);
    assert_int_equal(engine_experts(rig.engine).room, all / 9 * 3);
    uint64_t misses = engine_experts(rig.engine).misses;
    run(&rig, &reader, 1, true, &err);
    assert_int_equal(engine_experts(rig.engine).misses, misses);
    end(&reader);
    close_rig(&rig);
}

/* A weighted sum of the logits of a finished pass's last row. */
static double sum_logits(const struct rig *rig, struct pass *pass, int rows)
{
    pass_predict(pass, &(int32_t){ rows - 1 }, 1);
    const float *logits = pass_logits(pass, 0);
    double sum = 0;
    for (int i = 0; i < rig->info->model->vocab_size; i++)
        sum += (i + 1.0) * logits[i];
    return sum;
}

/* Finishes a pass while `other` takes steps and the caches are resized, and returns its sum_logits(). */
static double finish_beside(struct rig *rig, struct pass *pass, int rows, struct reader *other, uint64_t *seed)
{
    struct err err;
    for (enum pass_status status; (status = pass_advance(pass, &err)) != PASS_FINISHED;) {
        assert_int_not_equal(status, PASS_FAILED);
        if (advance(rig, other, &err) == PASS_FINISHED)
            begin(rig, other, 1, false);
        if (random_below(seed, 20) == 0)
            engine_resize(rig->engine, random_below(seed, engine_experts(rig->engine).bytes.max * 5 / 4));
    }
    return sum_logits(rig, pass, rows);
}

/* The long pass starts within a page, and its last slice is so short that the last row sees across the cut. That
 * slice begins with a row of media. */
TEST(a_long_pass_gives_the_bits_of_ordinary_passes)
{
    enum { BEFORE = 21, LONG = BATCH_MAX_ROWS + 2 };
    static const char *const names[] = { "nemotron_h", "gpt_oss", "qwen4_moe", "gemma4", "glm4_moe_lite", "lfm2_moe" };
    uint64_t seed = 1;
    int32_t tokens[BEFORE + LONG];
    static const float media[128] = { 1, -2, 3 }, *const rows[BEFORE + LONG] = { [BEFORE + BATCH_MAX_ROWS] = media };
    for (size_t i = 0; i < COUNT(names); i++) {
        struct rig rig;
        struct reader other = { 0 };
        struct pass *pass;
        struct err err;
        open_rig(&rig, names[i], i % 2);
        for (size_t at = 0; at < COUNT(tokens); at++)
            tokens[at] = rows[at] ? -1 : rig.tokens[random_below(&seed, TOKENS)];
        begin(&rig, &other, 1, true);
        assert_ok(pass_new(rig.engine, BATCH_MAX_ROWS, &pass, &err), err);

        struct sequence *sequence = sequence_new(rig.pool), *fork = NULL;
        static const int counts[] = { BEFORE, BATCH_MAX_ROWS, LONG - BATCH_MAX_ROWS };
        double wanted = 0;
        assert_ok(sequence_reserve(sequence, COUNT(tokens), &err), err);
        for (size_t j = 0; j < COUNT(counts); j++) {
            struct batch_entry entry = { sequence, tokens + sequence->length, counts[j], rows + sequence->length };
            pass_begin(pass, &entry, 1);
            wanted = finish_beside(&rig, pass, entry.count, &other, &seed);
            fork = fork ?: sequence_fork(sequence, BEFORE, &err);
        }
        pass_free(pass);

        struct batch_entry entry = { fork, tokens + BEFORE, LONG, rows + BEFORE };
        rig.budget.limit = 1 << 30;
        pass = long_pass_begin(rig.engine, &entry);
        assert_true(finish_beside(&rig, pass, LONG, &other, &seed) == wanted);
        long_pass_end(pass);
        assert_int_equal(fork->length, COUNT(tokens));
        assert_memory_equal(fork->tokens, tokens, sizeof tokens);
        sequence_free(sequence);
        sequence_free(fork);
        end(&other);
        close_rig(&rig);
    }
}

/* Returns the pass's sum_logits(). `steps` counts down, and at 0 the caches shrink to their least. */
static double run_long_pass(struct rig *rig, int *steps)
{
    int32_t tokens[BATCH_MAX_ROWS + 2];
    for (size_t at = 0; at < COUNT(tokens); at++)
        tokens[at] = rig->tokens[at % TOKENS];
    struct batch_entry entry = { sequence_new(rig->pool), tokens, COUNT(tokens) };
    struct pass *pass = long_pass_begin(rig->engine, &entry);
    struct err err;
    for (enum pass_status status; (status = pass_advance(pass, &err)) != PASS_FINISHED;) {
        assert_int_not_equal(status, PASS_FAILED);
        if (status == PASS_GOING && --*steps == 0)
            engine_resize(rig->engine, 0);
    }
    double sum = sum_logits(rig, pass, entry.count);
    long_pass_end(pass);
    sequence_free(entry.sequence);
    return sum;
}

TEST(a_whole_cache_may_shrink_between_any_two_slices)
{
    struct rig rig;
    struct reader reader = { 0 };
    struct err err;
    open_rig(&rig, "granitemoehybrid.attention_moe", false);
    rig.budget.limit = 1 << 30;
    double wanted = run_long_pass(&rig, &(int){ 0 });
    for (int at = 1, steps = 0; steps <= 0; at++) {
        engine_resize(rig.engine, UINT64_MAX);
        run(&rig, &reader, 100, true, &err); /* which loads every expert */
        steps = at;
        assert_true(run_long_pass(&rig, &steps) == wanted);
    }
    end(&reader);
    close_rig(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_share_any_number_of_slots_in_any_order),
        cmocka_unit_test(a_read_that_fails_leaves_no_half_expert_behind),
        cmocka_unit_test(what_was_last_used_outlasts_a_shrinking),
        cmocka_unit_test(a_long_pass_gives_the_bits_of_ordinary_passes),
        cmocka_unit_test(a_whole_cache_may_shrink_between_any_two_slices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
