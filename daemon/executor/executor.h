/* executor.h: the thread that runs the models. Jobs go in and their outputs come out, and those two lists are all that
 * it shares with the loop. */
#pragma once

#include "executor/job.h"

#include <uv.h>

/* Log-probabilities, in a row for each token: first that token, and then the likeliest ones. */
struct scores {
    struct scored *at;
    size_t count, capacity;
};

/* All that has happened to a job since its last output. */
struct job_output {
    struct job_slot *slot;
    struct message delta; /* what the reply has grown by; the caller frees it */
    size_t calls_before;  /* tool calls that earlier outputs began */
    int computed;         /* the tokens that have been through the model so far */
    enum job_state state;
    struct scores scores; /* only if the request has `on_scores`; the caller frees it */
    struct count encoded;
};

/* A job with the output that the loop has not collected yet. Fill in the job, and zero the rest. */
struct job_slot {
    struct job job;

    /* These are guarded by the executor's lock. */
    TAILQ_ENTRY(job_slot) output_link;
    struct job_output output; /* its `slot` is NULL while there is none */
    struct message_mark posted;
    size_t rows_posted;
};

struct executor;

/* The executor signals `wake` whenever it has output. NULL if the thread cannot be started. */
struct executor *executor_start(uv_async_t *wake);

/* One iteration of the thread's loop: takes in new jobs, runs one time slice and posts the outputs. False if there was
 * no work. */
bool executor_step(struct executor *executor);

/* How long the executor has been in its present step, or 0. For any thread. */
uint64_t executor_step_ns(const struct executor *executor);

/* Joins the thread and frees the executor. Every job must have ended. */
void executor_stop(struct executor *executor);

void executor_submit(struct executor *executor, struct job_slot *slot);

/* Takes the next job's output. False when there is no more. */
bool executor_next_output(struct executor *executor, struct job_output *ret);

/* Has the runner resized between two time slices. The executor wakes the loop when that is done. */
void executor_resize(struct executor *executor, struct runner *runner, struct resize resize);
