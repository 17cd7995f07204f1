/* executor.h: the thread that gives a device its work. Jobs go in and news of them comes out, and those lists
 * are all that it shares with the loop. */
#pragma once

#include "executor/job.h"

#include <uv.h>

enum job_state {
    JOB_RUNNING,
    JOB_OUT_OF_MEMORY, /* handed back for want of memory. Submit it again, if only cancelled, to end it */
    JOB_PREEMPTED,     /* it has yielded its sequence, and may be submitted again or not */
    JOB_ENDED,         /* the executor has let go of the ticket and its request */
};

/* A row for each token: it, and then the likeliest. */
struct scores {
    struct scored *at;
    size_t count, capacity;
};

/* A job's place in those lists. Fill in the job, and zero the rest. */
struct job_slot {
    struct job job;

    /* Under the executor's lock. */
    TAILQ_ENTRY(job_slot) output_link;
    bool has_output;
    enum job_state state;
    struct message delta;
    struct message_mark posted;
    struct scores scores;
    size_t rows_posted;
    int computed;
    struct count encoded;
};

/* All that has happened to a job since its last news. */
struct job_output {
    struct job_slot *slot;
    struct message delta; /* more of the reply; the caller's to free */
    size_t calls_before;  /* in earlier news */
    int computed;         /* tokens through the model so far */
    enum job_state state;
    struct scores scores; /* if the request has `on_scores`; the caller's to free */
    struct count encoded;
};

struct executor;

/* Signals `wake` whenever there is news. NULL if the thread cannot be started. */
struct executor *executor_start(uv_async_t *wake);

/* What its thread does again and again while there is work: takes in what has come, gives one turn and posts the news.
 * False if there was none. */
bool executor_step(struct executor *executor);

/* How long it has been in its present step, or 0. For any thread. */
uint64_t executor_step_ns(const struct executor *executor);

/* Once every job has ended. */
void executor_stop(struct executor *executor);

void executor_submit(struct executor *executor, struct job_slot *slot);

/* False when there is no more. */
bool executor_next_output(struct executor *executor, struct job_output *ret);

/* Has the change made between two turns. It wakes the loop when that is done. */
void executor_resize(struct executor *executor, struct runner *runner, struct resize resize);
