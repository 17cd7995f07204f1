/* Loads that fail, and passes that wait for one another, or are left, against transformers' results for the fixture. */
#include "tests/unit/support.h"

#include "engine/engine.h"
#include "engine/sampler.h"
#include "kernels/cpu/cpu.h"
#include "models/model_info.h"

#include <math.h>

enum { TOKENS = 200 };

static struct {
    struct memory_budget budget;
    struct account account;
    struct model_info *info;
    struct engine *engine;
    struct state_pool *pool;
    struct pass *passes[2];
    struct json_object *expected;
    int32_t tokens[TOKENS];
} rig;

static int set_up(__attribute__((unused)) void **state)
{
    AUTO(fileset) *files = fileset_of_folder("tests/fixtures/models/granitemoe");
    struct err err;
    rig.budget = (struct memory_budget){ cpu_open("reference", 1), UINT64_MAX };
    rig.account.budget = &rig.budget;
    if (model_info_open(files, MODEL_INFO_WHOLE, &rig.info, &err) < 0 ||
        engine_load(rig.info->model, &(struct placement){ &rig.account, UINT64_MAX }, &(struct load_progress){ 0 },
                    &rig.engine, &err) < 0 ||
        pass_new(rig.engine, BATCH_MAX_ROWS, &rig.passes[0], &err) < 0 ||
        pass_new(rig.engine, BATCH_MAX_ROWS, &rig.passes[1], &err) < 0)
        return -1;
    rig.pool = state_pool_new(rig.info->model, &rig.account);
    rig.expected = fixture_json("models/granitemoe.json");
    for (size_t i = 0; i < TOKENS; i++)
        rig.tokens[i] = json_object_get_int(json_item(json_get(rig.expected, "tokens"), i));
    return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
    pass_free(rig.passes[0]);
    pass_free(rig.passes[1]);
    state_pool_free(rig.pool);
    engine_free(rig.engine);
    model_info_free(rig.info);
    json_object_put(rig.expected);
    rig.budget.backend->close(rig.budget.backend);
    return 0;
}

static void begin(struct pass *pass, struct batch_entry *entry)
{
    struct err err;
    assert_ok(sequence_reserve(entry->sequence, entry->count, &err), err);
    pass_begin(pass, entry, 1);
}

static bool advance(struct pass *pass)
{
    struct err err;
    enum pass_status status = pass_advance(pass, &err);
    assert_int_not_equal(status, PASS_FAILED);
    return status == PASS_FINISHED;
}

static void assert_predicts(struct pass *pass, const struct batch_entry *entry)
{
    int length = entry->sequence->length;
    pass_predict(pass, &(int32_t){ entry->count - 1 }, 1);
    const float *logits = pass_logits(pass, 0);
    double got = logits[rig.tokens[length]] - logits_normalizer(logits, rig.info->model->vocab_size);
    assert_true(fabs(got - json_object_get_double(json_item(json_get(rig.expected, "logprobs"), length - 1))) < 2e-4);
}

TEST(two_passes_can_take_turns_at_every_step)
{
    struct batch_entry entries[] = { { sequence_new(rig.pool), rig.tokens, 150 },
                                     { sequence_new(rig.pool), rig.tokens, 9 } };
    begin(rig.passes[0], &entries[0]);
    assert_false(advance(rig.passes[0])); /* out of step, so that neither could live off the other's values */
    begin(rig.passes[1], &entries[1]);
    for (int turn = 0, running = 2; running > 0; turn = !turn) {
        if (entries[turn].sequence->length == 0 && advance(rig.passes[turn])) {
            assert_predicts(rig.passes[turn], &entries[turn]);
            running--;
        }
    }
    sequence_free(entries[0].sequence);
    sequence_free(entries[1].sequence);
}

static void finish(struct batch_entry *entry)
{
    begin(rig.passes[0], entry);
    while (!advance(rig.passes[0]))
        continue;
    assert_predicts(rig.passes[0], entry);
}

TEST(a_pass_that_is_left_spoils_no_fork_and_leaks_nothing)
{
    uint64_t used = rig.budget.used;
    struct sequence *first = sequence_new(rig.pool);
    finish(&(struct batch_entry){ first, rig.tokens, 70 });
    struct batch_entry astray = { first, rig.tokens, 100 };
    begin(rig.passes[0], &astray);
    assert_false(advance(rig.passes[0]));

    struct err err;
    assert_int_equal(sequence_reusable(first, rig.tokens, TOKENS), 70);
    struct sequence *fork = sequence_fork(first, 70, &err);
    sequence_free(first);
    finish(&(struct batch_entry){ fork, rig.tokens + 70, 20 });
    sequence_free(fork);
    assert_int_equal(rig.budget.used, used);
}

TEST(attention_over_many_keys_is_cut_into_steps)
{
    uint64_t stride = rig.budget.backend->slice_macs;
    int steps[2] = { 0 };
    for (int cut = 0; cut < 2; cut++) {
        struct batch_entry entries[] = { { sequence_new(rig.pool), rig.tokens + 5, 21 },
                                         { sequence_new(rig.pool), rig.tokens, 150 } };
        struct err err;
        rig.budget.backend->slice_macs = cut ? 1 : stride;
        for (size_t i = 0; i < COUNT(entries); i++)
            assert_ok(sequence_reserve(entries[i].sequence, entries[i].count, &err), err);
        for (pass_begin(rig.passes[0], entries, 2); !advance(rig.passes[0]);)
            steps[cut]++;
        assert_predicts(rig.passes[0], &(struct batch_entry){ entries[1].sequence, NULL, 21 + 150 });
        sequence_free(entries[0].sequence);
        sequence_free(entries[1].sequence);
    }
    rig.budget.backend->slice_macs = stride;
    assert_true(steps[1] >= steps[0] + 10);
}

TEST(a_load_that_is_cancelled_or_finds_no_room_gives_everything_back)
{
    struct engine *engine;
    struct err err;
    uint64_t used = rig.budget.used;
    assert_int_equal(engine_load(rig.info->model, &(struct placement){ &rig.account, UINT64_MAX },
                                 &(struct load_progress){ .cancelled = true }, &engine, &err),
                     -1);
    assert_int_equal(err.code, ERR_CANCELLED);
    for (rig.budget.limit = used; engine_load(rig.info->model, &(struct placement){ &rig.account, UINT64_MAX },
                                              &(struct load_progress){ 0 }, &engine, &err) < 0;
         rig.budget.limit += 10000) {
        assert_int_equal(err.code, ERR_OUT_OF_MEMORY);
        assert_int_equal(rig.budget.used, used);
    }
    engine_free(engine);
    assert_true(rig.budget.limit - used <= engine_bytes(layer_range_from(rig.info->model, 0)).max);
    rig.budget.limit = UINT64_MAX;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_passes_can_take_turns_at_every_step),
        cmocka_unit_test(a_pass_that_is_left_spoils_no_fork_and_leaks_nothing),
        cmocka_unit_test(attention_over_many_keys_is_cut_into_steps),
        cmocka_unit_test(a_load_that_is_cancelled_or_finds_no_room_gives_everything_back),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
