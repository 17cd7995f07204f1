/* task.h: one request's way through the scheduler. It waits for its model's profile, is prepared on a worker, waits for
 * the weights, and runs on the executor. For the loop thread. */
#pragma once

#include "residency/resident.h"

enum stage {
    TASK_AWAITING_INFO,
    TASK_PREPARING,
    TASK_AWAITING_WEIGHTS,
    TASK_RUNNING,
    TASK_OUT_OF_MEMORY, /* it has a sequence, and no memory to go on with */
    TASK_PREEMPTED,     /* it has given up its sequence to an older or more urgent one that was starved */
    TASK_ENDED,
};

struct task {
    TAILQ_ENTRY(task) link;
    struct request *request;
    struct resident *resident;
    enum stage stage;
    bool holding;     /* its model's weights, which stay until it lets go */
    bool held_back;   /* from running, and from asking for weights, by a shortage */
    struct err fault; /* the first thing that went wrong, or why it was stopped */
    uint64_t submitted_at;
    uint64_t out_of_memory_at;   /* when it first was, having got this far */
    int out_of_memory_after;     /* that much work */
    bool retried;                /* since room was last sought for it */
    bool preempted_for_priority; /* it has been set aside for a more urgent one */
    uint64_t freed;              /* the residency's count when it last went to the executor, or sought room */
    struct job_slot slot;
    int computed; /* by its last news */
    int encoded;  /* rows of media, likewise */

    const char *reported_stage; /* the last progress */
    uint64_t reported;
    uint64_t blocked_at; /* since when it has been waiting for others' memory, or 0 */

    uv_work_t work;
    bool has_media; /* then the work is done by a thread of its own */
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

/* For a resident that it has joined. */
struct task *task_new(struct resident *resident, struct request *request);

/* It will be over soon, with that error unless it has one. */
void task_fail(struct task *task, const struct err *err);

/* Takes whatever step it can towards running. */
void task_advance(struct task *task);

/* How many tokens of context it is about to need: those that it has, and the start of what is left of its reply. For
 * one that is prepared, and not running. */
size_t task_tokens_wanted(const struct task *task);

/* Gives its job to the executor, for the first time or again. */
void task_submit_job(struct task *task);

void task_take_output(struct job_output *output);

/* Once it is over: tells its owner, and frees it. */
void task_end(struct task *task);
