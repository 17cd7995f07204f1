/* Draws models, a budget, requests, cancels and faults from a seed, and runs them. */
#include "tests/sim/rig.h"

/* No call has two draws among its arguments, whose order is the compiler's: a schedule is the same in every build. */
static void submit_random(void)
{
    int length = 1 + world_random(world_random(3) ? 200 : 1500), model = world_random(TOY_MODELS);
    int prefix_seed = world_random(3), shared = world_random(2 * length);
    struct sim_call *call =
        call_init(next_call(), model, prefix_seed, shared, length, world_random(world_random(8) ? 10 : 200));
    call->request.priority = (enum priority)world_random(3);
    call->request.client = world_random(4);
    call->request.kind = world_random(6) ? REQUEST_GENERATE : REQUEST_DETOKENIZE + (world_random(3) ?: -1) + 1;
    if (world_random(10) == 0)
        call->request.keep_alive = world_random(3);
    if (model == rig.pinned && world_random(2))
        call->request.pin = world_random(2);
    call->endless = call->request.kind == REQUEST_GENERATE && length < 100 && world_random(8) == 0;
    submit(call);
}

/* A request that comes meanwhile waits. */
static void suspend(void)
{
    bool on_gpu = !backend_is_host(first_device(rig.sched).backend);
    for (int i = 0; i < rig.count; i++)
        rig.calls[i].may_fail |= on_gpu;
    sched_suspend(rig.sched, true);
    submit_random();
    while (on_gpu && sched_holds_gpu(rig.sched))
        check(rig_step(), "the GPU is not released\n");
    check(!on_gpu || !toy_gpu.started, "the GPU is in use during a suspend\n");
    sched_suspend(rig.sched, false);
}

/* At rest, the models that `ps` would show are all that the budget counts. */
static void check_sums(void)
{
    uint64_t bytes = 0;
    struct model_status model;
    for (int i = 0; sched_model_at(rig.sched, i, &model); i++)
        bytes += model.ram_bytes + model.vram_bytes;
    struct device_status devices[MAX_DEVICES];
    for (int i = sched_devices(rig.sched, devices); i-- > 0;)
        bytes -= devices[i].used;
    check(bytes == 0, "the models do not add up to the budget's count\n");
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

static void check_vram_is_given_back(void)
{
    uint64_t left = toy_gpu.total / (3 + world_random(8));
    leave_vram_to_moed(left);
    idle_for_ms(2000);
    uint64_t pinned = rig.pinned < 0 ? 0 : toy_least_bytes(rig.pinned, 0);
    check(toy_gpu.allocated <= MAX(left, pinned), "VRAM is not given back\n");
}

static void run_schedule(uint64_t number)
{
    uint64_t seed = ~number;
    rig_begin_on(number % 3 == 2, number % 5 == 4, number, (6 + random_below(&seed, 50)) * MB);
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
    for (int calls = 4 + world_random(36); calls > 0; calls--) {
        submit_random();
        if (world_random(8) == 0)
            cancel(&rig.calls[world_random(rig.count)]);
        if (world_random(60) == 0)
            unload(world_random(TOY_MODELS));
        if (toy_gpu.total && world_random(40) == 0)
            suspend();
        if (rig.follows_system && world_random(8) == 0)
            leave_to_moed(toy_system.total / 4 * (1 + world_random(4)));
        if (number % 6 == 5 && world_random(6) == 0) {
            leave_vram_to_moed(toy_gpu.total / 8 * (1 + world_random(8)));
            world.now += world_random(600) * UINT64_C(1000000);
        }
        for (int steps = world_random(pace); steps > 0 && rig_step(); steps--)
            resubmit_endless();
    }
    if (world_random(10)) { /* or else it is stopped in the thick of it */
        for (int i = 0; i < rig.count; i++)
            if (!rig.calls[i].endless)
                wait_for(&rig.calls[i]);
        run_until_idle();
        check_sums();
        if (rig.follows_system)
            check_memory_is_given_back();
        if (toy_gpu.total)
            check_vram_is_given_back();
    }
    rig_end();
}

void random_schedules_stay_in_budget_leak_nothing_and_answer_each_request_once_and_rightly(void **state)
{
    (void)state;
    const char *one = getenv("SCHEDULE"), *many = getenv("SCHEDULES");
    uint64_t first = one ? strtoull(one, NULL, 10) : 0, count = many ? strtoull(many, NULL, 10) : one ? 1 : 2000;
    for (uint64_t number = first; number < first + count; number++)
        run_schedule(number);
    assert_true(one || (rig.answers > 10 * (int)count && rig.refusals > (int)count / 10 && rig.recomputed > 0));
    assert_true(one || (rig.split > (int)count / 10 && rig.offloaded > (int)count / 10));
    assert_true(one || rig.long_passes > (int)count / 20);
}
