/* rig.h: runs the real scheduler among toy models, one step at a time, and checks each response and the budget. */
#pragma once

#include "api/decode.h"
#include "sched/sched.h"
#include "sched/task.h"
#include "tests/sim/toy.h"
#include "tests/sim/world.h"
#include "tests/unit/first_device.h"

enum { MAX_CALLS_MADE = 256, MAX_STEPS = 3000000 };

struct sim_call {
    struct request request;
    int model, prompt_length;
    bool open, may_fail; /* it was cancelled, or its model unloaded */
    bool endless;        /* it is made again whenever it ends */
    enum err_code code;
    int cached;
    uint64_t submitted_at, ended_at;
};

struct rig {
    struct sched *sched;
    uint64_t number;
    struct sim_call calls[MAX_CALLS_MADE];
    int count;
    int pinned;          /* the one model that ever is, or -1 */
    uint64_t budget;     /* the least of those that a model may be held to */
    bool follows_system; /* it has no RAM budget of its own */
    bool card_is_shared; /* another program has taken VRAM, so the card may have refused a load */
    int answers, refusals, recomputed, split, offloaded, long_passes;
};

extern struct rig rig;

#define check(condition, ...) ((condition) ? (void)0 : (rig_describe(), print_error(__VA_ARGS__), fail()))

void rig_describe(void);

/* Prompts with the same `prefix_seed` are the same as far as `shared`. */
struct sim_call *call_init(struct sim_call *call, int model, int prefix_seed, int shared, int length, int max_tokens);
struct sim_call *next_call(void);
struct sim_call *submit(struct sim_call *call);
struct sim_call *submit_new(int model, int length, int max_tokens, enum priority priority, int client);
void cancel(struct sim_call *call);
void leave_to_moed(uint64_t bytes);
void leave_vram_to_moed(uint64_t bytes);

/* With a GPU, `budget` is its. Otherwise, with `follows_system`, it is the machine's memory. */
void rig_begin_on(bool gpu, bool follows_system, uint64_t number, uint64_t budget);
void rig_begin(uint64_t number, uint64_t budget);
void rig_begin_integrated(uint64_t ram); /* a GPU that uses the machine's memory, and no budget */
bool rig_step(void);
void resubmit_endless(void);

/* Beside endless urgent work a request gets only a token in each overdue turn, which is slow but is not starving. */
void wait_for(const struct sim_call *call);
void run_until_idle(void);
void idle_for_ms(int ms);
void rig_end(void);
void unload(int model);

/* SCHEDULES=N runs more random schedules than the usual 2,000. SCHEDULE=N runs just that one, or those from it. */
void random_schedules_stay_in_budget_leak_nothing_and_answer_each_request_once_and_rightly(void **state);
