/* job.h: one request's way through the model: which tokens it feeds next, and what it makes of the logits.
 * On the executor's thread. */
#pragma once

#include "executor/runner.h"
#include "executor/spec/ngram.h"
#include "request/request.h"

struct count {
    int done, total;
};

/* See drafts.h. */
struct spec_state {
    struct ngram *ngram;
    float pass_ns, mtp_ns; /* that a pass of one row takes, and a drafter's guess; 0 until measured */
    float mtp_acceptance[MAX_DRAFTERS];
    bool by_mtp; /* were its last guesses */
    int rest, rests_until;
    bool asked_for_mtp;
    int too_many; /* guesses, for which there was no memory; or 0 */
};

struct job {
    /* Set by whoever submits it; the rest starts as zero. */
    struct request *request;
    struct runner *runner;
    uint64_t submitted_at; /* by uv_hrtime(), as all times are */
    atomic_bool cancelled;
    uint64_t expendable_before; /* its model's cached sequences from before this time may go for it */
    bool last_resort;           /* no other model can free any memory, or none that lasts until its turn */
    atomic_bool yielding;       /* it is to give up its sequence */

    struct tokens tokens;      /* the prompt, and then the reply; none until its media are encoded */
    const float **rows;        /* of those, by position */
    struct count encoded;      /* of those rows, while it is at that */
    struct sequence *sequence; /* while it is started */
    struct sampler *sampler;
    struct cursor *cursor; /* if its request has a grammar */
    struct reply *reply;
    struct spec_state spec;
    uint64_t started_at, tokens_built_at, prefilled_at;
    struct batch *batch; /* while it is in a pass */
    bool was_preempted;
    bool advanced; /* since its last news */
    bool finished;
    bool starved;     /* it cannot go on until memory is freed */
    struct err fault; /* why it starved, or failed */

    /* The rota's. */
    TAILQ_ENTRY(job) link;
    uint64_t ran_at, served_at,
        client_served_at; /* when its batch last ran; when it, or its client, last left a pass */
    int urgency;
};

TAILQ_HEAD(jobs, job);

/* Makes all but its sequence, unless it has been started before. */
void job_start(struct job *job);

/* Gives it its tokens, which that has done unless some of its media are yet to be encoded. */
void job_build_tokens(struct job *job);

static inline bool job_is_encoding(const struct job *job)
{
    return job->tokens.count == 0;
}

/* For when it has just failed so: has its model give up some memory, or else starves, or ends if that was not why. */
bool job_find_memory(struct job *job, const struct err *err);

/* How many of its tokens could come from another sequence. Logits are not kept, so any that it wants must be run. */
int job_skippable(const struct job *job);

/* All the tokens that it could feed now: the rest of the prompt, or the last one drawn. */
struct batch_entry job_batch_entry(const struct job *job);

/* Whether it wants the logits that follow the token at this position. */
bool job_wants(const struct job *job, int position);

/* Takes logits that it wanted, in order. */
void job_predict(struct job *job, int position, const float *logits);

/* If a token is all that it wants of the next ones, describes the draw. Its result, as `sample` gives it, then goes to
 * the second in place of the logits. If the grammar refuses that token, it returns false, and the third needs them. */
bool job_plan_draw(struct job *job, struct draw *ret);
bool job_take_drawn(struct job *job, int32_t token);
void job_draw_again(struct job *job, const float *logits);

/* It ends with that error. */
void job_fail(struct job *job, const struct err *err);

/* After a pass that it was in. */
void job_after_pass(struct job *job);

/* Gives up its sequence to the prompt cache. If it is started again, it takes what is left there and reads the rest. */
void job_release_sequence(struct job *job);

/* Completes the outcome, and gives up the sequence. It need not have started or finished. */
void job_end(struct job *job);

/* For whoever submitted it, once it has ended or been set aside. */
void job_done(struct job *job);
