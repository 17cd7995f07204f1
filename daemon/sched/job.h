/* job.h: one request's way through the model: which tokens it feeds next, and what it makes of the logits.
 * On the executor's thread. */
#pragma once

#include "sched/request.h"
#include "sched/runner.h"

struct job {
    /* Set by whoever submits it; the rest starts as zero. */
    struct request *request;
    struct runner *runner;
    uint64_t submitted_at; /* by uv_hrtime() */
    atomic_bool cancelled;

    struct sequence *sequence; /* once it has started */
    struct sampler *sampler;
    struct reply *reply;
    uint64_t started_at, prefilled_at;
    bool in_pass, finished;
    bool starved;     /* it cannot go on until memory is freed */
    bool last_resort; /* no other model can free any */
    struct err fault; /* why it starved, or failed */
};

/* Begins from the longest prefix on offer. */
struct match job_match(const struct job *job);
void job_start(struct job *job, const struct match *match);

/* All the tokens that it could feed now: the rest of the prompt, or the last one drawn. */
struct feed job_feed(const struct job *job);

/* Whether it wants the logits that follow the token at this position. */
bool job_wants(const struct job *job, int position);

/* Takes logits that it wanted, in order. */
void job_predict(struct job *job, int position, const float *logits);

/* After a pass that it was in. */
void job_fed(struct job *job);

/* Completes the outcome, and gives up the sequence to the prompt cache. It need not have started or finished. */
void job_end(struct job *job);
