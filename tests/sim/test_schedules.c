/* Schedules that are set up by hand, each for one promise of the scheduler. */
#include "tests/sim/rig.h"

/* Models of 8 MB, and room for that many of them. */
static void begin_with_room_for(int models)
{
    rig_begin(0, (models * 12 + 4) * (uint64_t)MB);
    world.executor_share = 0;
    for (struct toy *toy = toys; toy < toys + TOY_MODELS; toy++)
        *toy = (struct toy){ 8 };
}

static void run_for_ms(uint64_t ms)
{
    for (uint64_t until = world.now + ms * 1000000; world.now < until;)
        assert_true(rig_step());
}

static uint64_t ms_taken(const struct sim_call *call)
{
    wait_for(call);
    assert_int_equal(call->code, ERR_NONE);
    return (call->ended_at - call->submitted_at) / 1000000;
}

TEST(an_interactive_request_overtakes_a_long_prompt_on_its_model_or_another)
{
    for (int model = 0; model < 2; model++) {
        begin_with_room_for(8);
        uint64_t alone = ms_taken(submit_new(model, 100, 5, PRIORITY_INTERACTIVE, 1));
        struct sim_call *slow = submit_new(0, 8000, 1, PRIORITY_NORMAL, 2);
        run_for_ms(300);
        assert_in_range(ms_taken(submit_new(model, 100, 5, PRIORITY_INTERACTIVE, 1)), 0, alone + 120);
        assert_true(slow->open);
        rig_end();
    }
}

TEST(a_client_with_many_requests_does_not_hold_up_one_with_few)
{
    begin_with_room_for(8);
    for (int i = 0; i < 100; i++)
        submit_new(0, 200, 20, PRIORITY_NORMAL, 1);
    run_for_ms(100);
    wait_for(submit_new(0, 200, 20, PRIORITY_NORMAL, 2));
    assert_true(rig.calls[16].open);
    rig_end();
}

TEST(two_models_get_equal_time_however_many_requests_each_has)
{
    begin_with_room_for(8);
    uint64_t alone = ms_taken(submit_new(0, 3000, 1, PRIORITY_NORMAL, 0));
    for (int i = 0; i < 4; i++)
        submit_new(1, 2000, 1, PRIORITY_NORMAL, i);
    assert_in_range(ms_taken(submit_new(0, 3000, 1, PRIORITY_NORMAL, 0)), alone * 3 / 2, alone * 5 / 2);
    rig_end();
}

TEST(background_work_goes_on_under_endless_interactive_work)
{
    begin_with_room_for(8);
    for (int i = 0; i < 4; i++)
        submit_new(0, 10, 50 + i, PRIORITY_INTERACTIVE, 1)->endless = true;
    ms_taken(submit_new(1, 100, 3, PRIORITY_BACKGROUND, 2));
    rig_end();
}

TEST(what_is_freed_for_background_work_does_not_go_to_endless_interactive_work_for_ever)
{
    for (int trial = 0; trial < 8; trial++) {
        rig_begin(trial, (16 + trial) * (uint64_t)MB);
        toys[0] = toys[1] = (struct toy){ 1 };
        submit_new(0, 90, 120, PRIORITY_INTERACTIVE, 1)->endless = true;
        submit_new(0, 70, 97, PRIORITY_INTERACTIVE, 1)->endless = true;
        assert_in_range(ms_taken(submit_new(1, 1200, 1, PRIORITY_BACKGROUND, 2)), 0, 120000);
        rig_end();
    }
}

TEST(loads_of_one_model_merge_and_a_loading_model_is_no_victim)
{
    begin_with_room_for(1);
    for (int i = 0; i < 9; i++)
        submit_new(i % 3 == 1, 10, 2, PRIORITY_NORMAL, i);
    for (int i = 0; i < 9; i++)
        ms_taken(&rig.calls[i]);
    assert_int_equal(world.loads, 2);
    rig_end();
}

TEST(what_is_cancelled_in_the_queue_loads_nothing_and_evicts_nothing)
{
    begin_with_room_for(1);
    struct sim_call *running = submit_new(0, 10, 200, PRIORITY_NORMAL, 0);
    run_for_ms(5);
    for (int i = 0; i < 5; i++)
        submit_new(1 + i % 2, 10, 2, PRIORITY_NORMAL, 1);
    run_for_ms(5);
    for (int i = 1; i < rig.count; i++)
        cancel(&rig.calls[i]);
    ms_taken(running);
    run_until_idle();
    ms_taken(submit_new(0, 10, 2, PRIORITY_NORMAL, 0));
    assert_int_equal(world.loads, 1);
    rig_end();
}

static struct sim_call *submit_repeat(const struct sim_call *first, int max_tokens)
{
    return submit(
        call_init(next_call(), first->model, (int)(first - rig.calls) + 1, INT_MAX, first->prompt_length, max_tokens));
}

static struct sim_call *submit_repeatable(int model, int length, int max_tokens)
{
    struct sim_call *call = next_call();
    return submit(call_init(call, model, rig.count, INT_MAX, length, max_tokens));
}

TEST(an_exact_repeat_is_cached_however_full_the_budget_is)
{
    for (int trial = 0; trial < 48; trial++) {
        rig_begin(trial, 14 * MB + trial / 3 * MB / 2);
        toys[0] = (struct toy){ 1, trial % 3 == 1 ? 50 : 0, trial % 3 == 2, trial % 2 ? 32 : 12 };
        for (int length = 200; length < 300; length += 17) {
            struct sim_call *first = submit_repeatable(0, length, 3);
            ms_taken(first);
            struct sim_call *again = submit_repeat(first, 3);
            ms_taken(again);
            check(again->cached >= length - 5, "%d of %d were cached\n", again->cached, length);
        }
        rig_end();
    }
}

TEST(an_earlier_turn_can_be_repeated_after_a_later_one)
{
    rig_begin(0, 200 * MB);
    toys[0] = (struct toy){ 1, 50 };
    struct sim_call *first = submit_repeatable(0, 500, 400), *later = call_init(next_call(), 0, 1, 500, 500, 1);
    for (struct tokens *prompt = &later->request.result.prompt; later->prompt_length < 1000; later->prompt_length++)
        tokens_add(prompt, toy_next(&toys[0], prompt->ids, (int)prompt->count));
    ms_taken(first);
    ms_taken(submit(later));
    assert_int_equal(later->cached, 899);
    struct sim_call *again = submit_repeat(first, 1);
    ms_taken(again);
    assert_true(again->cached >= 495);
    rig_end();
}

/* Each prompt goes on from the last one and not from its reply, as when a template drops the reasoning. */
TEST(a_long_conversation_piles_up_no_snapshots_that_would_evict_another)
{
    for (int mamba = 0; mamba < 2; mamba++) {
        rig_begin(0, 40 * MB);
        toys[0] = (struct toy){ 1, mamba ? 0 : 50, mamba };
        struct sim_call *other = submit_repeatable(0, 100, 1);
        ms_taken(other);
        for (int turn = 1; turn <= 12; turn++) {
            struct sim_call *call = submit(call_init(next_call(), 0, 99, INT_MAX, 300 * turn, 80));
            ms_taken(call);
            assert_true(call->cached >= 300 * (turn - 1) - 5);
        }
        struct sim_call *again = submit_repeat(other, 1);
        ms_taken(again);
        assert_true(again->cached >= 95);
        rig_end();
    }
}

/* The running prompt has just passed its snapshot at 88%, whose slot the snapshot for the shared prefix takes. */
TEST(a_prompt_is_not_forked_from_a_snapshot_that_its_own_arrival_replaces)
{
    rig_begin(0, 300 * MB);
    world.executor_share = 0;
    toys[0] = (struct toy){ 1, .mamba = true };
    struct sim_call *first = submit(call_init(next_call(), 0, 1, INT_MAX, 20000, 1));
    while (first->request.task->computed < 17700)
        assert_true(rig_step());
    run_for_ms(10); /* into its next pass, where its live state cannot be forked */
    ms_taken(submit(call_init(next_call(), 0, 1, 19600, 20000, 1)));
    ms_taken(first);
    rig_end();
}

/* At one of these lengths the last slab is full, with room for the live state and no other. */
TEST(snapshots_give_way_to_a_reply_that_fits_without_them)
{
    enum { REPLY = 300, SPARE_STATES = 2 };
    for (int pages = 32; pages < 32 + STATE_SLAB_BYTES / TOY_PAGE_BYTES; pages++) {
        toys[0] = (struct toy){ 1, .mamba = true };
        rig_begin(0, toy_least_bytes(0, (pages - SPARE_STATES) * PAGE_POSITIONS));
        toys[0] = (struct toy){ 1, .mamba = true };
        ms_taken(submit_new(0, pages * PAGE_POSITIONS - REPLY, REPLY, PRIORITY_NORMAL, 0));
        rig_end();
    }
}

TEST(a_pinned_model_outlasts_the_others)
{
    begin_with_room_for(2);
    struct sim_call *pin = call_init(next_call(), 0, 0, 0, 10, 1);
    pin->request.pin = 1;
    ms_taken(submit(pin));
    for (int model = 1; model < TOY_MODELS; model++)
        ms_taken(submit_repeatable(model, 10, 1));
    int loads = world.loads;
    ms_taken(submit_repeatable(0, 10, 1));
    assert_int_equal(world.loads, loads);
    rig_end();
}

TEST(a_load_that_waits_for_a_long_reply_holds_up_no_interactive_request)
{
    rig_begin(0, 24 * MB);
    toys[0] = (struct toy){ 8 };
    toys[1] = (struct toy){ 18 };
    toys[2] = (struct toy){ 1 };
    struct sim_call *slow = submit_new(0, 10, 1500, PRIORITY_BACKGROUND, 0);
    run_for_ms(5);
    struct sim_call *waiting = submit_new(1, 10, 1, PRIORITY_BACKGROUND, 0);
    run_for_ms(5);
    ms_taken(submit_new(0, 10, 2, PRIORITY_INTERACTIVE, 1));
    ms_taken(submit_new(2, 10, 2, PRIORITY_INTERACTIVE, 1));
    assert_true(slow->open);
    ms_taken(waiting);
    rig_end();
}

TEST(an_interactive_request_takes_the_context_of_a_background_one)
{
    rig_begin(0, 12 * MB);
    toys[0] = (struct toy){ 1 };
    struct sim_call *slow = submit_new(0, 1500, 400, PRIORITY_BACKGROUND, 0);
    run_for_ms(320);
    ms_taken(submit_new(0, 1500, 2, PRIORITY_INTERACTIVE, 1));
    assert_true(slow->open);
    ms_taken(slow);
    rig_end();
}

TEST(lesser_requests_leave_a_worker_free)
{
    begin_with_room_for(1);
    ms_taken(submit_repeatable(0, 10, 1));
    for (int i = 0; i < 40; i++)
        submit_new(0, 10, 1, i % 2 ? PRIORITY_NORMAL : PRIORITY_BACKGROUND, i);
    run_until_idle();
    assert_int_equal(world.most_works, 3);
    rig_end();
}

TEST(a_small_cache_outlasts_other_models_weights_and_a_refusal)
{
    rig_begin(0, 100 * MB);
    for (int model = 0; model < TOY_MODELS; model++)
        toys[model] = (struct toy){ model ? 40 : 60 };
    struct sim_call *first = submit_repeatable(0, 20, 1);
    ms_taken(first);
    for (int model = 1; model < TOY_MODELS; model++) {
        struct sim_call *other = call_init(next_call(), model, 0, 0, 10, 1);
        other->request.pin = model == 3;
        ms_taken(submit(other));
    }
    struct sim_call *refused = submit_repeat(first, 1);
    refused->may_fail = true;
    wait_for(refused);
    assert_int_equal(refused->code, ERR_OUT_OF_MEMORY);
    run_until_idle();
    unload(3);
    struct sim_call *again = submit_repeat(first, 1);
    ms_taken(again);
    assert_int_equal(again->cached, 19);
    rig_end();
}

TEST(a_whole_model_sheds_no_more_experts_than_is_needed)
{
    rig_begin(0, 50 * MB);
    toys[0] = (struct toy){ 1, .experts = 40 };
    toys[1] = (struct toy){ 8 };
    ms_taken(submit_repeatable(0, 10, 1));
    ms_taken(submit_repeatable(1, 10, 1));
    struct model_status model;
    assert_true(sched_model_at(rig.sched, 1, &model));
    assert_in_range(model.experts.room / MB, 30, 39);
    rig_end();
}

TEST(what_can_never_fit_evicts_nothing)
{
    for (int kind = 0; kind < 2; kind++) { /* by its weights, or by its first context */
        rig_begin(0, 64 * MB);
        toys[0] = (struct toy){ 8 };
        toys[1] = (struct toy){ kind ? 9 : 40 };
        ms_taken(submit_repeatable(0, 10, 1));
        uint64_t full = first_device(rig.sched).used;
        rig_end();
        rig_begin(0, full);
        ms_taken(submit_repeatable(0, 10, 1));
        struct sim_call *hopeless = submit_repeatable(1, 1, 1);
        wait_for(hopeless);
        assert_int_equal(hopeless->code, ERR_OUT_OF_MEMORY);
        ms_taken(submit_repeatable(0, 10, 1));
        assert_int_equal(world.loads, 1);
        rig_end();
    }
}

/* A model with room for about 100 of its 200 experts, of which a prompt uses 64. Its context is 4 KB a token. */
static void begin_with_half_the_experts(void)
{
    rig_begin(0, 110 * MB);
    world.executor_share = 0;
    toys[0] = (struct toy){ 1, .experts = 200 };
}

TEST(a_long_prompt_reads_each_missing_expert_once)
{
    rig_begin(0, 46 * MB);
    toys[0] = (struct toy){ 1, .mamba = true, .experts = TOY_VOCABULARY };
    ms_taken(submit_new(0, 500, 1, PRIORITY_NORMAL, 0));
    toy_device.weights_loaded = 0;
    ms_taken(submit_new(0, 3000, 1, PRIORITY_NORMAL, 0));
    assert_in_range(toy_device.weights_loaded, 1, toys[0].experts);
    rig_end();
}

TEST(a_long_pass_holds_up_no_short_prompt_and_no_more_urgent_one)
{
    for (int urgent = 0; urgent < 2; urgent++) {
        begin_with_half_the_experts();
        struct sim_call *slow = submit_new(0, 4000, 1, PRIORITY_NORMAL, 0);
        run_for_ms(100);
        assert_int_equal(toy_device.later_slices, 7);
        ms_taken(submit_new(0, urgent ? 600 : 100, 3, urgent ? PRIORITY_INTERACTIVE : PRIORITY_NORMAL, 1));
        assert_int_equal(slow->request.task->computed, 0);
        ms_taken(slow);
        rig_end();
    }
}

TEST(a_long_pass_is_abandoned_for_a_more_urgent_request_that_needs_its_memory)
{
    rig_begin(0, 60 * MB);
    toys[0] = (struct toy){ 1, .experts = TOY_VOCABULARY * 2 };
    struct sim_call *slow = submit_new(0, 4000, 1, PRIORITY_BACKGROUND, 0);
    run_for_ms(100);
    assert_int_equal(toy_device.later_slices, 7);
    ms_taken(submit_new(0, 11000, 1, PRIORITY_INTERACTIVE, 1));
    assert_true(slow->open && slow->request.task->preempted_for_priority && slow->request.task->computed == 0);
    ms_taken(slow);
    rig_end();
}

static void begin_on_machine_of(uint64_t bytes)
{
    rig_begin_on(false, true, 0, bytes);
    for (struct toy *toy = toys; toy < toys + TOY_MODELS; toy++)
        *toy = (struct toy){ 20 };
}

static struct model_status status_at(int index)
{
    struct model_status model;
    assert_true(sched_model_at(rig.sched, index, &model));
    return model;
}

TEST(the_budget_is_what_other_programs_leave_when_a_model_is_asked_for)
{
    begin_on_machine_of(100 * MB);
    leave_to_moed(15 * MB);
    struct sim_call *refused = submit_repeatable(0, 10, 1);
    wait_for(refused);
    assert_int_equal(refused->code, ERR_OUT_OF_MEMORY);
    assert_int_equal(world.loads, 0);
    leave_to_moed(100 * MB);
    ms_taken(submit_repeatable(0, 10, 1));
    rig_end();
}

TEST(an_idle_daemon_measures_nothing_until_the_kernel_calls_and_then_gives_up_the_oldest_model)
{
    begin_on_machine_of(100 * MB);
    for (int model = 0; model < 3; model++)
        ms_taken(submit_repeatable(model, 10, 1));
    idle_for_ms(100);
    int readings = toy_system.readings;
    idle_for_ms(60000);
    assert_int_equal(toy_system.readings, readings);

    leave_to_moed(65 * MB);
    idle_for_ms(100);
    assert_string_equal(status_at(0).state, "ready");
    assert_string_equal(status_at(1).state, "ready");
    assert_string_equal(status_at(2).state, "cache");
    idle_for_ms(5000);
    readings = toy_system.readings;
    idle_for_ms(60000);
    assert_int_equal(toy_system.readings, readings);
    rig_end();
}

TEST(a_busy_or_pinned_model_gives_the_system_its_cold_experts_and_later_takes_them_back)
{
    for (int pinned = 0; pinned < 2; pinned++) {
        begin_on_machine_of(100 * MB);
        toys[0] = (struct toy){ 1, .experts = 60 };
        struct sim_call *first = call_init(next_call(), 0, 0, 0, 10, pinned ? 1 : 1500);
        first->request.pin = pinned;
        submit(first);
        pinned ? run_until_idle() : run_for_ms(20);
        toy_system.left = 41 * MB; /* a busy daemon needs no notice */
        if (pinned)
            leave_to_moed(40 * MB);
        ms_taken(first);
        idle_for_ms(pinned ? 100 : 0);
        assert_string_equal(status_at(0).state, "ready");
        assert_in_range(toy_device.allocated / MB, 20, 40); /* a slab has 15 experts */
        leave_to_moed(100 * MB);
        idle_for_ms(5000);
        ms_taken(submit_repeatable(0, 10, 50));
        assert_int_equal(status_at(0).experts.room, status_at(0).experts.bytes.max);
        rig_end();
    }
}

TEST(a_model_that_was_busy_in_a_shortage_goes_when_its_request_ends)
{
    for (int tokens = 300; tokens < 320; tokens++) {
        begin_on_machine_of(100 * MB);
        struct sim_call *busy = submit_repeatable(0, 10, tokens);
        run_for_ms(5);
        toy_system.left = 10 * MB; /* with no notice from the kernel */
        wait_for(busy);
        idle_for_ms(200);
        assert_in_range(toy_device.allocated, 0, 10 * MB);
        rig_end();
    }
}

/* A card of 128 MB, of which moed may have 64, and models of 20. */
static void begin_on_card(void)
{
    rig_begin_on(true, false, 0, 64 * MB);
    world.executor_share = 0;
    for (struct toy *toy = toys; toy < toys + TOY_MODELS; toy++)
        *toy = (struct toy){ 20 };
}

static bool is_whole(int index)
{
    struct model_status model = status_at(index);
    return model.gpu_blocks == model.blocks && model.experts.room == model.experts.bytes.max;
}

TEST(idle_models_leave_the_card_to_another_program_and_an_empty_card_is_not_polled)
{
    begin_on_card();
    for (int model = 0; model < 2; model++)
        ms_taken(submit_repeatable(model, 10, 1));
    leave_vram_to_moed(toy_gpu.allocated + 5 * MB); /* within the half of the margin that is tolerated */
    idle_for_ms(2000);
    assert_true(is_whole(0) && is_whole(1));

    leave_vram_to_moed(toy_gpu.allocated + MB);
    idle_for_ms(600);
    assert_string_equal(status_at(0).state, "standby");
    assert_string_equal(status_at(1).state, "standby");
    leave_vram_to_moed(0);
    idle_for_ms(200);
    assert_false(toy_gpu.started);
    int readings = toy_gpu.readings;
    idle_for_ms(60000);
    assert_int_equal(toy_gpu.readings, readings);
    rig_end();
}

TEST(a_busy_model_gives_another_program_its_cold_experts_and_takes_them_back_within_the_reply)
{
    begin_on_card();
    toys[0] = (struct toy){ 1, .experts = 46 };
    toy_device.row_ns = 2000000;
    struct sim_call *reply = submit_repeatable(0, 10, 1000);
    run_for_ms(200);
    assert_true(is_whole(0));
    leave_vram_to_moed(40 * MB);
    run_for_ms(1000);
    assert_in_range(toy_gpu.allocated / MB, 10, 40);
    leave_vram_to_moed(toy_gpu.total);
    run_for_ms(1000);
    assert_true(reply->open && is_whole(0));
    ms_taken(reply);
    rig_end();
}

TEST(a_split_model_moves_back_at_its_next_request_and_only_once)
{
    begin_on_card();
    leave_vram_to_moed(9 * MB);
    ms_taken(submit_repeatable(0, 10, 1));
    idle_for_ms(1000);
    int loads = world.loads;
    ms_taken(submit_repeatable(0, 10, 1));
    assert_true(world.loads == loads && !is_whole(0));

    leave_vram_to_moed(toy_gpu.total);
    idle_for_ms(1000);
    for (int i = 0; i < 2; i++) {
        ms_taken(submit_repeatable(0, 10, 1));
        assert_true(world.loads == loads + 1 && is_whole(0));
    }
    rig_end();
}

TEST(a_model_that_was_split_for_a_long_context_moves_back_once_that_is_over)
{
    begin_on_card();
    toys[0] = (struct toy){ 1 };
    leave_vram_to_moed(18 * MB);
    ms_taken(submit_repeatable(0, 3000, 1));
    ms_taken(submit_repeatable(0, 10, 1));
    assert_false(is_whole(0));
    world.now += UINT64_C(301000000000);
    ms_taken(submit_repeatable(0, 10, 1));
    assert_true(is_whole(0));
    rig_end();
}

TEST(an_integrated_gpu_shares_what_the_system_leaves_and_gives_it_back)
{
    rig_begin_integrated(100 * MB);
    world.executor_share = 0;
    for (int model = 0; model < 3; model++) {
        toys[model] = (struct toy){ 20 };
        ms_taken(submit_repeatable(model, 10, 1));
    }
    assert_true(is_whole(0) && is_whole(1) && is_whole(2));
    int readings = toy_gpu.readings;
    idle_for_ms(5000);
    assert_int_equal(toy_gpu.readings, readings);
    leave_to_moed(65 * MB);
    idle_for_ms(100);
    assert_true(is_whole(0) && is_whole(1));
    assert_string_equal(status_at(2).state, "cache");
    rig_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_interactive_request_overtakes_a_long_prompt_on_its_model_or_another),
        cmocka_unit_test(a_client_with_many_requests_does_not_hold_up_one_with_few),
        cmocka_unit_test(two_models_get_equal_time_however_many_requests_each_has),
        cmocka_unit_test(background_work_goes_on_under_endless_interactive_work),
        cmocka_unit_test(what_is_freed_for_background_work_does_not_go_to_endless_interactive_work_for_ever),
        cmocka_unit_test(loads_of_one_model_merge_and_a_loading_model_is_no_victim),
        cmocka_unit_test(what_is_cancelled_in_the_queue_loads_nothing_and_evicts_nothing),
        cmocka_unit_test(an_exact_repeat_is_cached_however_full_the_budget_is),
        cmocka_unit_test(an_earlier_turn_can_be_repeated_after_a_later_one),
        cmocka_unit_test(a_long_conversation_piles_up_no_snapshots_that_would_evict_another),
        cmocka_unit_test(a_prompt_is_not_forked_from_a_snapshot_that_its_own_arrival_replaces),
        cmocka_unit_test(snapshots_give_way_to_a_reply_that_fits_without_them),
        cmocka_unit_test(a_pinned_model_outlasts_the_others),
        cmocka_unit_test(a_load_that_waits_for_a_long_reply_holds_up_no_interactive_request),
        cmocka_unit_test(an_interactive_request_takes_the_context_of_a_background_one),
        cmocka_unit_test(lesser_requests_leave_a_worker_free),
        cmocka_unit_test(a_small_cache_outlasts_other_models_weights_and_a_refusal),
        cmocka_unit_test(a_whole_model_sheds_no_more_experts_than_is_needed),
        cmocka_unit_test(what_can_never_fit_evicts_nothing),
        cmocka_unit_test(a_long_prompt_reads_each_missing_expert_once),
        cmocka_unit_test(a_long_pass_holds_up_no_short_prompt_and_no_more_urgent_one),
        cmocka_unit_test(a_long_pass_is_abandoned_for_a_more_urgent_request_that_needs_its_memory),
        cmocka_unit_test(the_budget_is_what_other_programs_leave_when_a_model_is_asked_for),
        cmocka_unit_test(an_idle_daemon_measures_nothing_until_the_kernel_calls_and_then_gives_up_the_oldest_model),
        cmocka_unit_test(a_busy_or_pinned_model_gives_the_system_its_cold_experts_and_later_takes_them_back),
        cmocka_unit_test(a_model_that_was_busy_in_a_shortage_goes_when_its_request_ends),
        cmocka_unit_test(idle_models_leave_the_card_to_another_program_and_an_empty_card_is_not_polled),
        cmocka_unit_test(a_busy_model_gives_another_program_its_cold_experts_and_takes_them_back_within_the_reply),
        cmocka_unit_test(a_split_model_moves_back_at_its_next_request_and_only_once),
        cmocka_unit_test(a_model_that_was_split_for_a_long_context_moves_back_once_that_is_over),
        cmocka_unit_test(an_integrated_gpu_shares_what_the_system_leaves_and_gives_it_back),
        cmocka_unit_test(random_schedules_stay_in_budget_leak_nothing_and_answer_each_request_once_and_rightly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
