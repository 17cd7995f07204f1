/* job.h: one request as the executor runs it: which tokens go into the next pass, and what becomes of the logits. For
 * the executor's thread. */
#pragma once

#include "executor/runner.h"
#include "executor/spec/ngram.h"
#include "request/request.h"

struct count {
    int done, total;
};

/* A job's state for speculative decoding; see spec/spec.h. */
struct spec_state {
    struct ngram *ngram;
    float pass_ns, mtp_ns; /* the time of a one-row pass, and of one MTP draft; 0 until measured */
    float mtp_acceptance[MAX_MTP_HEADS];
    bool by_mtp; /* the last draft tokens came from the MTP heads */
    int rest, rests_until;
    bool asked_for_mtp;
    int too_many; /* a number of draft tokens for which there was no memory, or 0 */
};

/* A job runs only while it is JOB_RUNNING. In any other state the executor hands it back once its pass has ended. Each
 * state outranks those before it. */
enum job_state {
    JOB_RUNNING,
    JOB_OUT_OF_MEMORY, /* it keeps its sequence. Submit it again, even if only to have it cancelled */
    JOB_PREEMPTED,     /* it gives up its sequence, and may be submitted again or not */
    JOB_ENDED,
};

enum job_event {
    ON_JOB_NO_MEMORY,
    ON_JOB_RETRY, /* there may be memory now */
    ON_JOB_PREEMPT,
    ON_JOB_RESUME,
    ON_JOB_END,
};

struct job {
    /* Whoever submits the job sets these, and zeroes the rest. */
    struct request *request;
    struct runner *runner;
    uint64_t submitted_at; /* by uv_hrtime(), as all times are */
    atomic_bool cancelled;
    uint64_t
        expendable_before; /* its model's cached sequences that were last used before this time may be evicted for it */
    bool last_resort;      /* no other model can free memory for it, so its own gives up whatever it can */

    _Atomic enum job_state state;
    struct tokens tokens;      /* the prompt and then the reply; empty until its media are encoded */
    const float **rows;        /* by position: a media embedding, or NULL */
    struct count encoded;      /* rows of media, while they are being encoded */
    struct sequence *sequence; /* NULL before the job starts, and after a preemption */
    struct disk_prefix *disk;  /* NULL, or its use of the prompt cache on disk */
    struct sampler *sampler;
    struct matcher *matcher; /* if its request has a grammar */
    struct reply *reply;
    int tokens_held_back; /* the reply's last tokens, which have added no reasoning or content */
    struct spec_state spec;
    uint64_t started_at, tokens_built_at, prefilled_at, ended_at;
    struct batch *batch; /* NULL unless the job is in a pass */
    size_t text_size;    /* of the reply's reasoning and content, at snapshots_follow_reply() */
    int reply_snapshot;  /* the last position chosen for the reply's snapshot */
    bool was_preempted;
    bool long_pass_refused; /* there was no memory for one, so its next pass is an ordinary one */
    bool advanced;          /* it has made progress since its last output */
    struct err fault;       /* why it ran out of memory, or failed */

    /* These belong to the batch queue. */
    TAILQ_ENTRY(job) link;
    uint64_t ran_at, served_at,
        client_served_at; /* when its batch last ran; when it, and any job of its client, last left a pass */
    int urgency;
};

TAILQ_HEAD(jobs, job);

/* The one function that changes a job's state. The loop may preempt a job while the executor has it. */
void job_transition(struct job *job, enum job_event event);

/* Creates all that the job needs but its sequence. Does nothing if it has been started before. */
void job_start(struct job *job);

/* Fills `tokens` from the prompt. job_start() does this, unless media are still to be encoded. */
void job_build_tokens(struct job *job);

static inline bool job_is_encoding(const struct job *job)
{
    return job->tokens.count == 0;
}

/* Call this when an allocation has failed with `err`. Returns true if the job's model has freed some memory, so that a
 * retry is worthwhile. Otherwise the job is out of memory, or for any other error has failed. */
bool job_find_memory(struct job *job, const struct jobs *started, const struct err *err);

/* How many of the job's tokens could be reused from another sequence. Logits are not cached, so each position whose
 * logits it wants must be computed. */
int job_skippable(const struct job *job);

/* All the tokens that could go into a pass now: the rest of the prompt, or the last token sampled. */
struct batch_entry job_batch_entry(const struct job *job);

/* Whether the job wants the logits that follow the token at this position. */
bool job_wants(const struct job *job, int position);

/* Gives the job logits that it wanted. Positions come in order. */
void job_predict(struct job *job, int position, const float *logits);

/* Sampling on the device. job_plan_sample() describes the sample, or returns false if the job needs the logits
 * themselves. job_take_sampled() takes the device's token, and returns false if the grammar refuses it. job_resample()
 * then samples on the host among the allowed tokens. */
bool job_plan_sample(struct job *job, struct sample_params *ret);
bool job_take_sampled(struct job *job, int32_t token);
void job_resample(struct job *job, const float *logits);

/* Ends the job with that error. */
void job_fail(struct job *job, const struct err *err);

void job_after_pass(struct job *job);

/* Moves the job's sequence to the prefix cache. If the job is started again, it reuses what is left there and
 * recomputes the rest. */
void job_release_sequence(struct job *job);

/* Completes the request's result, and releases the sequence. The job need not have started or finished. */
void job_end(struct job *job);

/* Frees the job's parts. For whoever submitted it, once it has ended or been preempted. */
void job_done(struct job *job);
