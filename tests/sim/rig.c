#include "tests/sim/rig.h"

struct rig rig;

void rig_describe(void)
{
    print_error("schedule %lu at %lu ms: %lu of %lu KB\n", rig.number, world.now / 1000000,
                first_device(rig.sched).used >> 10, rig.budget >> 10);
    struct model_status model;
    for (int i = 0; sched_model_at(rig.sched, i, &model); i++)
        print_error("  model %s: %s, %lu KB with %lu of context, pinned %d\n", model.key, model.state,
                    (model.vram_bytes ?: model.ram_bytes) >> 10, model.context_bytes >> 10, model.pinned);
    for (const struct sim_call *call = rig.calls; call < rig.calls + rig.count; call++) {
        const struct task *task = call->request.task;
        if (call->open)
            print_error("  request %td from %lu ms: model %d, priority %d, stage %d, fed %d of %d+%d, holding %d, "
                        "held back %d, last resort %d\n",
                        call - rig.calls, call->submitted_at / 1000000, call->model, call->request.priority,
                        task->state, task->computed, call->prompt_length, call->request.max_tokens, task->holding,
                        task->held_back, task->slot.job.last_resort);
    }
}

static uint64_t pinned_beside(const struct sim_call *call)
{
    return rig.pinned < 0 || rig.pinned == call->model
               ? 0
               : toy_least_bytes(rig.pinned, 0) + (uint64_t)toys[rig.pinned].experts * MB;
}

/* Whether it might not fit even with nothing else running. */
static bool is_too_large(const struct sim_call *call)
{
    return toy_least_bytes(call->model, call->prompt_length + call->request.max_tokens) + pinned_beside(call) >
           rig.budget;
}

/* Likewise, were all of it on the CPU, where it does not give up experts for pages. */
static bool is_too_large_for_ram(const struct sim_call *call, const struct err *err)
{
    uint64_t needed = toy_least_bytes(call->model, call->prompt_length + call->request.max_tokens) +
                      (uint64_t)toys[call->model].experts * MB;
    return toy_gpu.total && strstr(err->msg, "--ram-budget") &&
           needed + pinned_beside(call) > (rig.follows_system ? rig.budget : toy_device.budget);
}

static void check_answer(struct sim_call *call)
{
    struct request_result *result = &call->request.result;
    if (call->request.kind == REQUEST_SCORE) {
        check((int)result->logprob_count == call->prompt_length - 1, "a wrong count of scores\n");
        for (int i = 1; i < call->prompt_length; i++) {
            bool likely = toy_next(&toys[call->model], result->prompt.ids, i) == result->prompt.ids[i];
            check((result->logprobs[i - 1] > -1) == likely, "score %d is wrong\n", i);
        }
    }
    if (call->request.kind != REQUEST_GENERATE)
        return;
    check((int)result->reply.count == call->request.max_tokens, "a wrong length\n");
    check(result->cached_tokens < call->prompt_length, "more was cached than could be\n");
    for (size_t i = 0; i < result->reply.count; i++) {
        int32_t wanted = toy_next(&toys[call->model], result->prompt.ids, (int)result->prompt.count);
        check(result->reply.ids[i] == wanted, "token %zu is wrong\n", i);
        tokens_add(&result->prompt, wanted);
    }
}

static bool is_injected(const struct err *err)
{
    if (rig.card_is_shared && strstr(err->msg, "the GPU refused "))
        return true;
    return world.fault_rarity && (strstr(err->msg, "a fault") || strstr(err->msg, " refused "));
}

static void on_done(struct request *request, const struct err *err)
{
    struct sim_call *call = CONTAINER_OF(request, struct sim_call, request);
    check(call->open, "a second response\n");
    call->open = false;
    call->ended_at = world.now;
    call->code = err ? err->code : ERR_NONE;
    call->cached = request->result.cached_tokens;
    if (err)
        check(call->may_fail || is_injected(err) ||
                  (err->code == ERR_OUT_OF_MEMORY && (is_too_large(call) || is_too_large_for_ram(call, err))),
              "%s\n", err->msg);
    else
        check_answer(call);
    rig.answers += !err;
    rig.recomputed += !err && request->task->preempted_for_priority;
    rig.split += !err && request->task->resident->cpu_stages > 0;
    rig.refusals += call->code == ERR_OUT_OF_MEMORY;
    request_done(request);
}

static void on_delta(struct request *request, const struct message *delta, size_t calls_before)
{
    (void)delta, (void)calls_before;
    check(CONTAINER_OF(request, struct sim_call, request)->open, "a delta after the response\n");
}

struct sim_call *call_init(struct sim_call *call, int model, int prefix_seed, int shared, int length, int max_tokens)
{
    *call = (struct sim_call){ request_default(REQUEST_GENERATE), model, length };
    call->request.max_tokens = max_tokens;
    call->request.max_time_ms = 1e30;
    call->request.ignore_eos = true;
    call->request.sampling.repetition_penalty = call->request.sampling.top_p = 1;
    call->request.on_delta = on_delta;
    call->request.done = on_done;
    uint64_t seed = prefix_seed;
    for (int i = 0; i < length; i++)
        tokens_add(&call->request.result.prompt,
                   (int32_t)random_below(i < shared ? &seed : &world.seed, TOY_VOCABULARY));
    return call;
}

struct sim_call *next_call(void)
{
    assert_true(rig.count < MAX_CALLS_MADE);
    return &rig.calls[rig.count++];
}

struct sim_call *submit(struct sim_call *call)
{
    struct resolved_model resolved = toy_locate(call->model);
    struct err err;
    call->open = true;
    call->submitted_at = world.now;
    assert_ok(sched_submit(rig.sched, &resolved, &call->request, &err), err);
    return call;
}

struct sim_call *submit_new(int model, int length, int max_tokens, enum priority priority, int client)
{
    struct sim_call *call = call_init(next_call(), model, rig.count, length, length, max_tokens);
    call->request.priority = priority;
    call->request.client = client;
    return submit(call);
}

void cancel(struct sim_call *call)
{
    call->may_fail = true;
    if (call->open)
        sched_cancel(&call->request);
}

void leave_to_moed(uint64_t bytes)
{
    toy_system_leave(bytes);
    rig.budget = MIN(rig.budget, bytes - MIN(bytes, MAX(bytes / 10, toy_system.total / 32)));
}

void leave_vram_to_moed(uint64_t bytes)
{
    toy_gpu.taken = toy_gpu.total - bytes;
    rig.budget = MIN(rig.budget, bytes - MIN(bytes, toy_gpu.total / 16));
    rig.card_is_shared = true;
}

static void reset(uint64_t number)
{
    world_begin(rig.number = number);
    rig.count = 0;
    rig.pinned = -1;
    rig.card_is_shared = false;
    toy_device = (struct toy_device){ .row_ns = 100000 };
}

void rig_begin_integrated(uint64_t ram)
{
    struct err err;
    reset(0);
    toy_gpu = (struct toy_gpu){ ram, .integrated = true };
    toy_system = (struct toy_system){ .total = ram, .left = ram };
    rig.budget = ram;
    rig.follows_system = true;
    assert_ok(sched_open(NULL, &(struct device_options){ "auto", "auto", "auto" }, &rig.sched, &err), err);
}

void rig_begin_on(bool gpu, bool follows_system, uint64_t number, uint64_t budget)
{
    struct err err;
    reset(number);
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

void rig_begin(uint64_t number, uint64_t budget)
{
    rig_begin_on(false, false, number, budget);
}

bool rig_step(void)
{
    bool moved = world_step();
    if (rig.follows_system) /* to ask for the figures would measure them */
        return moved;
    struct device_status devices[MAX_DEVICES];
    for (int i = sched_devices(rig.sched, devices); i-- > 0;) {
        uint64_t allocated = backend_is_host(devices[i].backend) ? toy_device.allocated : toy_gpu.allocated;
        check(allocated <= devices[i].used && devices[i].used <= devices[i].limit, "the budget's count is wrong\n");
    }
    return moved;
}

void resubmit_endless(void)
{
    for (struct sim_call *call = rig.calls; call < rig.calls + rig.count; call++) {
        if (!call->endless || call->open)
            continue;
        struct request old = call->request;
        call_init(call, call->model, 0, 0, call->prompt_length, old.max_tokens)->endless = true;
        call->request.priority = old.priority;
        call->request.client = old.client;
        submit(call);
    }
}

void wait_for(const struct sim_call *call)
{
    for (int steps = 0, furthest = 0; call->open; steps++) {
        if (call->request.task->computed > furthest) {
            furthest = call->request.task->computed;
            steps = 0;
        }
        check(rig_step(), "request %td waits, and nothing is being done\n", call - rig.calls);
        check(steps < MAX_STEPS, "request %td starves\n", call - rig.calls);
        resubmit_endless();
    }
}

void run_until_idle(void)
{
    for (int steps = 0; rig_step(); steps++)
        check(steps < MAX_STEPS, "it never comes to rest\n");
}

void idle_for_ms(int ms)
{
    for (; ms > 0; ms -= 10) {
        run_until_idle();
        world.now += 10000000;
    }
}

void rig_end(void)
{
    for (int i = 0; i < rig.count; i++)
        rig.calls[i].may_fail = true;
    sched_stop(rig.sched);
    run_until_idle();
    for (int i = 0; i < rig.count; i++)
        check(!rig.calls[i].open, "request %d has had no response\n", i);
    check(first_device(rig.sched).used == 0 && toy_device.allocated == 0, "a leak\n");
    check(!toy_gpu.started, "the GPU was left running\n");
    rig.offloaded += toy_gpu.retrieved > 0;
    rig.long_passes += toy_device.later_slices > 0;
    sched_close(rig.sched);
}

void unload(int model)
{
    for (int i = 0; i < rig.count; i++)
        rig.calls[i].may_fail |= rig.calls[i].model == model;
    sched_unload(rig.sched, (char[]){ (char)('0' + model), 0 });
}
