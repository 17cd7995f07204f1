/* task.h: one request's way through the scheduler. It waits for its model's info, is prepared on a worker, waits for
 * the weights, and runs on the executor. For the loop thread. */
#pragma once

#include "residency/resident.h"

enum task_state {
    TASK_AWAITING_INFO,
    TASK_PREPARING,
    TASK_AWAITING_WEIGHTS,
    TASK_RUNNING,
    TASK_OUT_OF_MEMORY, /* it has a sequence, but no memory to go on with */
    TASK_PREEMPTED,     /* it has given up its sequence for an older or more urgent task, and will be recomputed */
    TASK_ENDED,
};

struct task {
    TAILQ_ENTRY(task) link;
    struct request *request;
    struct resident *resident;
    enum task_state state; /* only task.c writes it */
    bool holding;          /* it keeps its model's weights from being evicted */
    bool held_back;        /* it may not run or ask for weights, since an older task is short of memory */
    struct err fault;      /* the first thing that went wrong, or why it was stopped */
    uint64_t submitted_at;
    uint64_t out_of_memory_at;   /* when the present shortage began */
    int out_of_memory_after;     /* task_work_done() at that time */
    bool retried;                /* it has been retried since memory was last sought for it */
    bool preempted_for_priority; /* it has been preempted for a more urgent task, which happens only once */
    uint64_t freed;              /* the residency's `freed` when the task last went to the executor, or sought memory */
    struct job_slot slot;
    int computed; /* tokens through the model, by its last output */
    int encoded;  /* rows of media encoded, by its last output */

    const char *reported_stage; /* the last progress that was reported */
    uint64_t reported;
    uint64_t blocked_at; /* since when it has been waiting for other models' memory, or 0 */

    uv_work_t work;
    bool has_media; /* it is then prepared on a thread of its own */
    uv_thread_t thread;
    atomic_bool thread_ended;
    const struct model_info *info; /* the resident's, when the work was queued */
    bool stale, reopened;          /* its model's files have changed; it has followed such a change already */
    struct err refusal;
};

TAILQ_HEAD(tasks, task);

static inline int task_work_done(const struct task *task)
{
    return task->encoded + task->computed;
}

/* The caller has already joined `resident` for it. */
struct task *task_new(struct resident *resident, struct request *request);

/* Has the task end soon with that error, unless it has an earlier one. */
void task_fail(struct task *task, const struct err *err);

/* Takes whatever step towards running is possible now. */
void task_advance(struct task *task);

/* The tokens of context that the task is about to need: those that it has, and the next few of its reply. The task must
 * be prepared, and not running. */
size_t task_tokens_wanted(const struct task *task);

/* Gives the job of a task that ran out of memory back to the executor. From the first `last_resort` on, its own model
 * gives up whatever it can. */
void task_retry(struct task *task, bool last_resort);

/* Has a running task, or one that is out of memory, give up its sequence. */
void task_preempt(struct task *task);

/* Lets a preempted task go on. */
void task_resume(struct task *task);

void task_take_output(struct job_output *output);

/* Calls back the owner of a task that has ended, and frees the task. */
void task_end(struct task *task);
