/* The real scheduler among toy models: thousands of random schedules, and a few that are set up by hand.
 * SCHEDULES=N runs more of the first, and SCHEDULE=N just that one, or those from it. */
#include "api/decode.h"
#include "sched/sched.h"
#include "sched/task.h"
#include "tests/sim/toy.h"
#include "tests/sim/world.h"
#include "tests/unit/first_device.h"

enum { MAX_ASKS = 256, MAX_STEPS = 3000000 };

struct ask {
    struct request request;
    int model, prompt_length;
    bool open, excused; /* it was cancelled, or its model unloaded */
    bool pest;          /* it is made again whenever it ends */
    enum err_code code;
    int cached;
    uint64_t asked_at, ended_at;
};

static struct {
    struct sched *sched;
    uint64_t number;
    struct ask asks[MAX_ASKS];
    int count;
    int pinned;          /* the one model that ever is, or -1 */
    uint64_t budget;     /* the least of those that a model may be held to */
    bool follows_system; /* it has no RAM budget of its own */
    int answers, refusals, recomputed, divided, stowed;
} rig;

static void describe(void)
{
    print_error("schedule %lu at %lu ms: %lu of %lu KB\n", rig.number, world.now / 1000000,
                first_device(rig.sched).used >> 10, rig.budget >> 10);
    struct model_status model;
    for (int i = 0; sched_model_at(rig.sched, i, &model); i++)
        print_error("  model %s: %s, %lu KB with %lu of context, pinned %d\n", model.key, model.state,
                    (model.vram_bytes ?: model.ram_bytes) >> 10, model.context_bytes >> 10, model.pinned);
    for (const struct ask *ask = rig.asks; ask < rig.asks + rig.count; ask++) {
        const struct task *task = ask->request.task;
        if (ask->open)
            print_error("  request %td from %lu ms: model %d, priority %d, stage %d, fed %d of %d+%d, holding %d, "
                        "held back %d, last resort %d\n",
                        ask - rig.asks, ask->asked_at / 1000000, ask->model, ask->request.priority, task->state,
                        task->computed, ask->prompt_length, ask->request.max_tokens, task->holding, task->held_back,
                        task->slot.job.last_resort);
    }
}

#define check(condition, ...) ((condition) ? (void)0 : (describe(), print_error(__VA_ARGS__), fail()))

static uint64_t pinned_beside(const struct ask *ask)
{
    return rig.pinned < 0 || rig.pinned == ask->model
               ? 0
               : toy_least_bytes(rig.pinned, 0) + (uint64_t)toys[rig.pinned].experts * MB;
}

/* Whether it might not fit even with nothing else running. */
static bool is_too_large(const struct ask *ask)
{
    return toy_least_bytes(ask->model, ask->prompt_length + ask->request.max_tokens) + pinned_beside(ask) > rig.budget;
}

/* Likewise, were all of it on the CPU, where it does not give up experts for pages. */
static bool is_too_large_for_ram(const struct ask *ask, const struct err *err)
{
    uint64_t needed = toy_least_bytes(ask->model, ask->prompt_length + ask->request.max_tokens) +
                      (uint64_t)toys[ask->model].experts * MB;
    return toy_gpu.total && strstr(err->msg, "--ram-budget") &&
           needed + pinned_beside(ask) > (rig.follows_system ? rig.budget : toy_device.budget);
}

static void check_answer(struct ask *ask)
{
    struct request_result *result = &ask->request.result;
    if (ask->request.kind == REQUEST_SCORE) {
        check((int)result->logprob_count == ask->prompt_length - 1, "a wrong count of scores\n");
        for (int i = 1; i < ask->prompt_length; i++) {
            bool likely = toy_next(&toys[ask->model], result->prompt.ids, i) == result->prompt.ids[i];
            check((result->logprobs[i - 1] > -1) == likely, "score %d is wrong\n", i);
        }
    }
    if (ask->request.kind != REQUEST_GENERATE)
        return;
    check((int)result->reply.count == ask->request.max_tokens, "a wrong length\n");
    check(result->cached_tokens < ask->prompt_length, "more was cached than could be\n");
    for (size_t i = 0; i < result->reply.count; i++) {
        int32_t wanted = toy_next(&toys[ask->model], result->prompt.ids, (int)result->prompt.count);
        check(result->reply.ids[i] == wanted, "token %zu is wrong\n", i);
        tokens_add(&result->prompt, wanted);
    }
}

static bool is_injected(const struct err *err)
{
    return world.fault_rarity && (strstr(err->msg, "a fault") || strstr(err->msg, " refused "));
}

static void on_done(struct request *request, const struct err *err)
{
    struct ask *ask = CONTAINER_OF(request, struct ask, request);
    check(ask->open, "a second response\n");
    ask->open = false;
    ask->ended_at = world.now;
    ask->code = err ? err->code : ERR_NONE;
    ask->cached = request->result.cached_tokens;
    if (err)
        check(ask->excused || is_injected(err) ||
                  (err->code == ERR_OUT_OF_MEMORY && (is_too_large(ask) || is_too_large_for_ram(ask, err))),
              "%s\n", err->msg);
    else
        check_answer(ask);
    rig.answers += !err;
    rig.recomputed += !err && request->task->preempted_for_priority;
    rig.divided += !err && request->task->resident->cpu_stages > 0;
    rig.refusals += ask->code == ERR_OUT_OF_MEMORY;
    request_done(request);
}

static void on_delta(struct request *request, const struct message *delta, size_t calls_before)
{
    (void)delta, (void)calls_before;
    check(CONTAINER_OF(request, struct ask, request)->open, "news after the response\n");
}

/* Prompts of one story are the same as far as `shared`. */
static struct ask *draft(struct ask *ask, int model, int story, int shared, int length, int max_tokens)
{
    *ask = (struct ask){ request_default(REQUEST_GENERATE), model, length };
    ask->request.max_tokens = max_tokens;
    ask->request.max_time_ms = 1e30;
    ask->request.ignore_eos = true;
    ask->request.sampling.repetition_penalty = ask->request.sampling.top_p = 1;
    ask->request.on_delta = on_delta;
    ask->request.done = on_done;
    uint64_t seed = story;
    for (int i = 0; i < length; i++)
        tokens_add(&ask->request.result.prompt,
                   (int32_t)random_below(i < shared ? &seed : &world.seed, TOY_VOCABULARY));
    return ask;
}

static struct ask *next_ask(void)
{
    assert_true(rig.count < MAX_ASKS);
    return &rig.asks[rig.count++];
}

static struct ask *submit(struct ask *ask)
{
    struct resolved_model resolved = toy_locate(ask->model);
    struct err err;
    ask->open = true;
    ask->asked_at = world.now;
    assert_ok(sched_submit(rig.sched, &resolved, &ask->request, &err), err);
    return ask;
}

static struct ask *ask_for(int model, int length, int max_tokens, enum priority priority, int client)
{
    struct ask *ask = draft(next_ask(), model, rig.count, length, length, max_tokens);
    ask->request.priority = priority;
    ask->request.client = client;
    return submit(ask);
}

static void cancel(struct ask *ask)
{
    ask->excused = true;
    if (ask->open)
        sched_cancel(&ask->request);
}

static void leave_to_moed(uint64_t bytes)
{
    toy_system_leave(bytes);
    rig.budget = MIN(rig.budget, bytes - MIN(bytes, MAX(bytes / 10, toy_system.total / 32)));
}

/* With a GPU, `budget` is its. Otherwise, with `follows_system`, it is the machine's memory. */
static void begin_on(bool gpu, bool follows_system, uint64_t number, uint64_t budget)
{
    struct err err;
    world_begin(rig.number = number);
    rig.count = 0;
    rig.pinned = -1;
    toy_device = (struct toy_device){ .row_ns = 100000 };
    toy_gpu = (struct toy_gpu){ gpu ? 2 * budget : 0 };
    struct device_options options = { "auto", "auto", "auto", .ram_budget = budget, budget };
    if (gpu)
        options.ram_budget += world_random(100) * (uint64_t)MB;
    rig.budget = budget;
    if ((rig.follows_system = follows_system)) {
        toy_system = (struct toy_system){ .total = options.ram_budget, .left = options.ram_budget };
        options.ram_budget = 0;
        leave_to_moed(toy_system.total);
    }
    assert_ok(sched_open(NULL, &options, &rig.sched, &err), err);
}

static void begin(uint64_t number, uint64_t budget)
{
    begin_on(false, false, number, budget);
}

static bool step(void)
{
    bool moved = world_step();
    if (rig.follows_system) /* to ask for the figures would measure them */
        return moved;
    struct device_status devices[MAX_DEVICES];
    for (int i = sched_devices(rig.sched, devices); i-- > 0;) {
        uint64_t allocated = backend_is_host(devices[i].backend) ? toy_device.allocated : toy_gpu.allocated;
        check(allocated <= devices[i].used && devices[i].used <= devices[i].limit, "the ledger is wrong\n");
    }
    return moved;
}

static void revive_pests(void)
{
    for (struct ask *ask = rig.asks; ask < rig.asks + rig.count; ask++) {
        if (!ask->pest || ask->open)
            continue;
        struct request old = ask->request;
        draft(ask, ask->model, 0, 0, ask->prompt_length, old.max_tokens)->pest = true;
        ask->request.priority = old.priority;
        ask->request.client = old.client;
        submit(ask);
    }
}

/* Beside endless urgent work a request gets only a token in each overdue turn, which is slow but is not starving. */
static void wait_for(const struct ask *ask)
{
    for (int steps = 0, furthest = 0; ask->open; steps++) {
        if (ask->request.task->computed > furthest) {
            furthest = ask->request.task->computed;
            steps = 0;
        }
        check(step(), "request %td waits, and nothing is being done\n", ask - rig.asks);
        check(steps < MAX_STEPS, "request %td starves\n", ask - rig.asks);
        revive_pests();
    }
}

static void settle(void)
{
    for (int steps = 0; step(); steps++)
        check(steps < MAX_STEPS, "it never comes to rest\n");
}

static void idle_for_ms(int ms)
{
    for (; ms > 0; ms -= 10) {
        settle();
        world.now += 10000000;
    }
}

static void end(void)
{
    for (int i = 0; i < rig.count; i++)
        rig.asks[i].excused = true;
    sched_stop(rig.sched);
    settle();
    for (int i = 0; i < rig.count; i++)
        check(!rig.asks[i].open, "request %d has had no response\n", i);
    check(first_device(rig.sched).used == 0 && toy_device.allocated == 0, "a leak\n");
    check(!toy_gpu.started, "the GPU was left running\n");
    rig.stowed += toy_gpu.retrieved > 0;
    sched_close(rig.sched);
}

/* No call has two draws among its arguments, whose order is the compiler's: a schedule is the same in every build. */
static void ask_at_random(void)
{
    int length = 1 + world_random(world_random(3) ? 200 : 1500), model = world_random(TOY_MODELS);
    int story = world_random(3), shared = world_random(2 * length);
    struct ask *ask = draft(next_ask(), model, story, shared, length, world_random(world_random(8) ? 10 : 200));
    ask->request.priority = (enum priority)world_random(3);
    ask->request.client = world_random(4);
    ask->request.kind = world_random(6) ? REQUEST_GENERATE : REQUEST_DETOKENIZE + (world_random(3) ?: -1) + 1;
    if (world_random(10) == 0)
        ask->request.keep_alive = world_random(3);
    if (model == rig.pinned && world_random(2))
        ask->request.pin = world_random(2);
    ask->pest = ask->request.kind == REQUEST_GENERATE && length < 100 && world_random(8) == 0;
    submit(ask);
}

static void unload(int model)
{
    for (int i = 0; i < rig.count; i++)
        rig.asks[i].excused |= rig.asks[i].model == model;
    sched_unload(rig.sched, (char[]){ (char)('0' + model), 0 });
}

/* A request that comes meanwhile waits. */
static void suspend(void)
{
    bool on_gpu = !backend_is_host(first_device(rig.sched).backend);
    for (int i = 0; i < rig.count; i++)
        rig.asks[i].excused |= on_gpu;
    sched_suspend(rig.sched, true);
    ask_at_random();
    while (on_gpu && sched_holds_gpu(rig.sched))
        check(step(), "the GPU is not released\n");
    check(!on_gpu || !toy_gpu.started, "the GPU is in use during a suspend\n");
    sched_suspend(rig.sched, false);
}

/* At rest, the models that `ps` would show are all that the ledger has. */
static void check_sums(void)
{
    uint64_t bytes = 0;
    struct model_status model;
    for (int i = 0; sched_model_at(rig.sched, i, &model); i++)
        bytes += model.ram_bytes + model.vram_bytes;
    struct device_status devices[MAX_DEVICES];
    for (int i = sched_devices(rig.sched, devices); i-- > 0;)
        bytes -= devices[i].used;
    check(bytes == 0, "the models do not add up to the ledger\n");
}

/* Once other programs have taken memory, all that may stay beyond what they leave is the least of a pinned model. */
static void check_memory_is_given_back(void)
{
    idle_for_ms(1000);
    leave_to_moed(toy_system.left / (2 + world_random(4)));
    idle_for_ms(1000);
    uint64_t pinned = rig.pinned < 0 ? 0 : toy_least_bytes(rig.pinned, 0);
    uint64_t on_gpu = toy_gpu.total ? MB : 0; /* tokenizers, and CUDA's buffers */
    check(toy_device.allocated <= MAX(toy_system.left, pinned + on_gpu), "memory is not given back\n");
}

static void run_schedule(uint64_t number)
{
    uint64_t seed = ~number;
    begin_on(number % 3 == 2, number % 5 == 4, number, (6 + random_below(&seed, 50)) * MB);
    for (struct toy *toy = toys; toy < toys + TOY_MODELS; toy++) {
        toy->trunk_mb = 1 + world_random(12);
        toy->window = world_random(3) * 50;
        toy->mamba = world_random(3) == 0;
        toy->experts = world_random(3) * 8;
    }
    toy_device.row_ns = 10000 << world_random(8);
    world.fault_rarity = world_random(5) ? 0 : 100;
    rig.pinned = world_random(4) ? -1 : 0;
    int pace = 2 << world_random(7);
    for (int asks = 4 + world_random(36); asks > 0; asks--) {
        ask_at_random();
        if (world_random(8) == 0)
            cancel(&rig.asks[world_random(rig.count)]);
        if (world_random(60) == 0)
            unload(world_random(TOY_MODELS));
        if (toy_gpu.total && world_random(40) == 0)
            suspend();
        if (rig.follows_system && world_random(8) == 0)
            leave_to_moed(toy_system.total / 4 * (1 + world_random(4)));
        for (int steps = world_random(pace); steps > 0 && step(); steps--)
            revive_pests();
    }
    if (world_random(10)) { /* or else it is stopped in the thick of it */
        for (int i = 0; i < rig.count; i++)
            if (!rig.asks[i].pest)
                wait_for(&rig.asks[i]);
        settle();
        check_sums();
        if (rig.follows_system)
            check_memory_is_given_back();
    }
    end();
}

TEST(random_schedules_stay_in_budget_leak_nothing_and_answer_each_request_once_and_rightly)
{
    const char *one = getenv("SCHEDULE"), *many = getenv("SCHEDULES");
    uint64_t first = one ? strtoull(one, NULL, 10) : 0, count = many ? strtoull(many, NULL, 10) : one ? 1 : 2000;
    for (uint64_t number = first; number < first + count; number++)
        run_schedule(number);
    assert_true(one || (rig.answers > 10 * (int)count && rig.refusals > (int)count / 10 && rig.recomputed > 0));
    assert_true(one || (rig.divided > (int)count / 10 && rig.stowed > (int)count / 10));
}

/* Models of 8 MB, and room for that many of them. */
static void begin_with_room_for(int models)
{
    begin(0, (models * 12 + 4) * (uint64_t)MB);
    world.executor_share = 0;
    for (struct toy *toy = toys; toy < toys + TOY_MODELS; toy++)
        *toy = (struct toy){ 8 };
}

static void run_for_ms(uint64_t ms)
{
    for (uint64_t until = world.now + ms * 1000000; world.now < until;)
        assert_true(step());
}

static uint64_t ms_taken(const struct ask *ask)
{
    wait_for(ask);
    assert_int_equal(ask->code, ERR_NONE);
    return (ask->ended_at - ask->asked_at) / 1000000;
}

TEST(an_interactive_request_overtakes_a_long_prompt_on_its_model_or_another)
{
    for (int model = 0; model < 2; model++) {
        begin_with_room_for(8);
        uint64_t alone = ms_taken(ask_for(model, 100, 5, PRIORITY_INTERACTIVE, 1));
        struct ask *slow = ask_for(0, 8000, 1, PRIORITY_NORMAL, 2);
        run_for_ms(300);
        assert_in_range(ms_taken(ask_for(model, 100, 5, PRIORITY_INTERACTIVE, 1)), 0, alone + 120);
        assert_true(slow->open);
        end();
    }
}

TEST(a_client_with_many_requests_does_not_hold_up_one_with_few)
{
    begin_with_room_for(8);
    for (int i = 0; i < 100; i++)
        ask_for(0, 200, 20, PRIORITY_NORMAL, 1);
    run_for_ms(100);
    wait_for(ask_for(0, 200, 20, PRIORITY_NORMAL, 2));
    assert_true(rig.asks[16].open);
    end();
}

TEST(two_models_get_equal_time_however_many_requests_each_has)
{
    begin_with_room_for(8);
    uint64_t alone = ms_taken(ask_for(0, 3000, 1, PRIORITY_NORMAL, 0));
    for (int i = 0; i < 4; i++)
        ask_for(1, 2000, 1, PRIORITY_NORMAL, i);
    assert_in_range(ms_taken(ask_for(0, 3000, 1, PRIORITY_NORMAL, 0)), alone * 3 / 2, alone * 5 / 2);
    end();
}

TEST(background_work_goes_on_under_endless_interactive_work)
{
    begin_with_room_for(8);
    for (int i = 0; i < 4; i++)
        ask_for(0, 10, 50 + i, PRIORITY_INTERACTIVE, 1)->pest = true;
    ms_taken(ask_for(1, 100, 3, PRIORITY_BACKGROUND, 2));
    end();
}

TEST(what_is_freed_for_background_work_does_not_go_to_endless_interactive_work_for_ever)
{
    for (int trial = 0; trial < 8; trial++) {
        begin(trial, (16 + trial) * (uint64_t)MB);
        toys[0] = toys[1] = (struct toy){ 1 };
        ask_for(0, 90, 120, PRIORITY_INTERACTIVE, 1)->pest = true;
        ask_for(0, 70, 97, PRIORITY_INTERACTIVE, 1)->pest = true;
        assert_in_range(ms_taken(ask_for(1, 1200, 1, PRIORITY_BACKGROUND, 2)), 0, 120000);
        end();
    }
}

TEST(loads_of_one_model_merge_and_a_loading_model_is_no_victim)
{
    begin_with_room_for(1);
    for (int i = 0; i < 9; i++)
        ask_for(i % 3 == 1, 10, 2, PRIORITY_NORMAL, i);
    for (int i = 0; i < 9; i++)
        ms_taken(&rig.asks[i]);
    assert_int_equal(world.loads, 2);
    end();
}

TEST(what_is_cancelled_in_the_queue_loads_nothing_and_evicts_nothing)
{
    begin_with_room_for(1);
    struct ask *running = ask_for(0, 10, 200, PRIORITY_NORMAL, 0);
    run_for_ms(5);
    for (int i = 0; i < 5; i++)
        ask_for(1 + i % 2, 10, 2, PRIORITY_NORMAL, 1);
    run_for_ms(5);
    for (int i = 1; i < rig.count; i++)
        cancel(&rig.asks[i]);
    ms_taken(running);
    settle();
    ms_taken(ask_for(0, 10, 2, PRIORITY_NORMAL, 0));
    assert_int_equal(world.loads, 1);
    end();
}

static struct ask *ask_again(const struct ask *first, int max_tokens)
{
    return submit(
        draft(next_ask(), first->model, (int)(first - rig.asks) + 1, INT_MAX, first->prompt_length, max_tokens));
}

static struct ask *ask_anew(int model, int length, int max_tokens)
{
    struct ask *ask = next_ask();
    return submit(draft(ask, model, rig.count, INT_MAX, length, max_tokens));
}

TEST(an_exact_repeat_is_cached_however_full_the_ledger_is)
{
    for (int trial = 0; trial < 48; trial++) {
        begin(trial, 14 * MB + trial / 3 * MB / 2);
        toys[0] = (struct toy){ 1, trial % 3 == 1 ? 50 : 0, trial % 3 == 2, trial % 2 ? 32 : 12 };
        for (int length = 200; length < 300; length += 17) {
            struct ask *first = ask_anew(0, length, 3);
            ms_taken(first);
            struct ask *again = ask_again(first, 3);
            ms_taken(again);
            check(again->cached >= length - 5, "%d of %d were cached\n", again->cached, length);
        }
        end();
    }
}

TEST(an_earlier_turn_can_be_repeated_after_a_later_one)
{
    begin(0, 200 * MB);
    toys[0] = (struct toy){ 1, 50 };
    struct ask *first = ask_anew(0, 500, 400), *later = draft(next_ask(), 0, 1, 500, 500, 1);
    for (struct tokens *prompt = &later->request.result.prompt; later->prompt_length < 1000; later->prompt_length++)
        tokens_add(prompt, toy_next(&toys[0], prompt->ids, (int)prompt->count));
    ms_taken(first);
    ms_taken(submit(later));
    assert_int_equal(later->cached, 899);
    struct ask *again = ask_again(first, 1);
    ms_taken(again);
    assert_true(again->cached >= 495);
    end();
}

TEST(a_pinned_model_outlasts_the_others)
{
    begin_with_room_for(2);
    struct ask *pin = draft(next_ask(), 0, 0, 0, 10, 1);
    pin->request.pin = 1;
    ms_taken(submit(pin));
    for (int model = 1; model < TOY_MODELS; model++)
        ms_taken(ask_anew(model, 10, 1));
    int loads = world.loads;
    ms_taken(ask_anew(0, 10, 1));
    assert_int_equal(world.loads, loads);
    end();
}

TEST(a_load_that_waits_for_a_long_reply_holds_up_no_interactive_request)
{
    begin(0, 24 * MB);
    toys[0] = (struct toy){ 8 };
    toys[1] = (struct toy){ 18 };
    toys[2] = (struct toy){ 1 };
    struct ask *slow = ask_for(0, 10, 1500, PRIORITY_BACKGROUND, 0);
    run_for_ms(5);
    struct ask *waiting = ask_for(1, 10, 1, PRIORITY_BACKGROUND, 0);
    run_for_ms(5);
    ms_taken(ask_for(0, 10, 2, PRIORITY_INTERACTIVE, 1));
    ms_taken(ask_for(2, 10, 2, PRIORITY_INTERACTIVE, 1));
    assert_true(slow->open);
    ms_taken(waiting);
    end();
}

TEST(an_interactive_request_takes_the_context_of_a_background_one)
{
    begin(0, 12 * MB);
    toys[0] = (struct toy){ 1 };
    struct ask *slow = ask_for(0, 1500, 400, PRIORITY_BACKGROUND, 0);
    run_for_ms(320);
    ms_taken(ask_for(0, 1500, 2, PRIORITY_INTERACTIVE, 1));
    assert_true(slow->open);
    ms_taken(slow);
    end();
}

TEST(lesser_requests_leave_a_worker_free)
{
    begin_with_room_for(1);
    ms_taken(ask_anew(0, 10, 1));
    for (int i = 0; i < 40; i++)
        ask_for(0, 10, 1, i % 2 ? PRIORITY_NORMAL : PRIORITY_BACKGROUND, i);
    settle();
    assert_int_equal(world.most_works, 3);
    end();
}

TEST(a_small_cache_outlasts_other_models_weights_and_a_refusal)
{
    begin(0, 100 * MB);
    for (int model = 0; model < TOY_MODELS; model++)
        toys[model] = (struct toy){ model ? 40 : 60 };
    struct ask *first = ask_anew(0, 20, 1);
    ms_taken(first);
    for (int model = 1; model < TOY_MODELS; model++) {
        struct ask *other = draft(next_ask(), model, 0, 0, 10, 1);
        other->request.pin = model == 3;
        ms_taken(submit(other));
    }
    struct ask *refused = ask_again(first, 1);
    refused->excused = true;
    wait_for(refused);
    assert_int_equal(refused->code, ERR_OUT_OF_MEMORY);
    settle();
    unload(3);
    struct ask *again = ask_again(first, 1);
    ms_taken(again);
    assert_int_equal(again->cached, 19);
    end();
}

TEST(a_whole_model_sheds_no_more_experts_than_is_needed)
{
    begin(0, 50 * MB);
    toys[0] = (struct toy){ 1, .experts = 40 };
    toys[1] = (struct toy){ 8 };
    ms_taken(ask_anew(0, 10, 1));
    ms_taken(ask_anew(1, 10, 1));
    struct model_status model;
    assert_true(sched_model_at(rig.sched, 1, &model));
    assert_in_range(model.experts.room / MB, 30, 39);
    end();
}

TEST(what_can_never_fit_evicts_nothing)
{
    for (int kind = 0; kind < 2; kind++) { /* by its weights, or by its first context */
        begin(0, 64 * MB);
        toys[0] = (struct toy){ 8 };
        toys[1] = (struct toy){ kind ? 9 : 40 };
        ms_taken(ask_anew(0, 10, 1));
        uint64_t full = first_device(rig.sched).used;
        end();
        begin(0, full);
        ms_taken(ask_anew(0, 10, 1));
        struct ask *hopeless = ask_anew(1, 1, 1);
        wait_for(hopeless);
        assert_int_equal(hopeless->code, ERR_OUT_OF_MEMORY);
        ms_taken(ask_anew(0, 10, 1));
        assert_int_equal(world.loads, 1);
        end();
    }
}

static void begin_on_machine_of(uint64_t bytes)
{
    begin_on(false, true, 0, bytes);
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
    struct ask *refused = ask_anew(0, 10, 1);
    wait_for(refused);
    assert_int_equal(refused->code, ERR_OUT_OF_MEMORY);
    assert_int_equal(world.loads, 0);
    leave_to_moed(100 * MB);
    ms_taken(ask_anew(0, 10, 1));
    end();
}

TEST(an_idle_daemon_measures_nothing_until_the_kernel_calls_and_then_gives_up_the_oldest_model)
{
    begin_on_machine_of(100 * MB);
    for (int model = 0; model < 3; model++)
        ms_taken(ask_anew(model, 10, 1));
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
    end();
}

TEST(a_busy_or_pinned_model_gives_the_system_its_cold_experts_and_later_takes_them_back)
{
    for (int pinned = 0; pinned < 2; pinned++) {
        begin_on_machine_of(100 * MB);
        toys[0] = (struct toy){ 1, .experts = 60 };
        struct ask *first = draft(next_ask(), 0, 0, 0, 10, pinned ? 1 : 1500);
        first->request.pin = pinned;
        submit(first);
        pinned ? settle() : run_for_ms(20);
        toy_system.left = 41 * MB; /* a busy daemon needs no notice */
        if (pinned)
            leave_to_moed(40 * MB);
        ms_taken(first);
        idle_for_ms(pinned ? 100 : 0);
        assert_string_equal(status_at(0).state, "ready");
        assert_in_range(toy_device.allocated / MB, 20, 40); /* a slab has 15 experts */
        leave_to_moed(100 * MB);
        idle_for_ms(5000);
        ms_taken(ask_anew(0, 10, 50));
        assert_int_equal(status_at(0).experts.room, status_at(0).experts.bytes.max);
        end();
    }
}

TEST(a_model_that_was_busy_in_a_shortage_goes_when_its_request_ends)
{
    for (int tokens = 300; tokens < 320; tokens++) {
        begin_on_machine_of(100 * MB);
        struct ask *busy = ask_anew(0, 10, tokens);
        run_for_ms(5);
        toy_system.left = 10 * MB; /* with no notice from the kernel */
        wait_for(busy);
        idle_for_ms(200);
        assert_in_range(toy_device.allocated, 0, 10 * MB);
        end();
    }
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
        cmocka_unit_test(an_exact_repeat_is_cached_however_full_the_ledger_is),
        cmocka_unit_test(an_earlier_turn_can_be_repeated_after_a_later_one),
        cmocka_unit_test(a_pinned_model_outlasts_the_others),
        cmocka_unit_test(a_load_that_waits_for_a_long_reply_holds_up_no_interactive_request),
        cmocka_unit_test(an_interactive_request_takes_the_context_of_a_background_one),
        cmocka_unit_test(lesser_requests_leave_a_worker_free),
        cmocka_unit_test(a_small_cache_outlasts_other_models_weights_and_a_refusal),
        cmocka_unit_test(a_whole_model_sheds_no_more_experts_than_is_needed),
        cmocka_unit_test(what_can_never_fit_evicts_nothing),
        cmocka_unit_test(the_budget_is_what_other_programs_leave_when_a_model_is_asked_for),
        cmocka_unit_test(an_idle_daemon_measures_nothing_until_the_kernel_calls_and_then_gives_up_the_oldest_model),
        cmocka_unit_test(a_busy_or_pinned_model_gives_the_system_its_cold_experts_and_later_takes_them_back),
        cmocka_unit_test(a_model_that_was_busy_in_a_shortage_goes_when_its_request_ends),
        cmocka_unit_test(random_schedules_stay_in_budget_leak_nothing_and_answer_each_request_once_and_rightly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
