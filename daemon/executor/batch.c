#include "executor/batch.h"

#include "engine/long_pass.h"
#include "executor/encode.h"
#include "executor/prefix_match.h"
#include "executor/spec/spec.h"

#include <uv.h>

/* A prompt of up to this many tokens joins the decode batch. */
enum { SHORT_PROMPT_TOKENS = SHORT_PASS_ROWS / 2 };

/* A prompt waits for another's long pass, unless that one is less urgent. */
static bool wants_long_pass(const struct job *job)
{
    const struct batch *batch = &job->runner->batches[BATCH_LONG_PREFILL];
    return !job->long_pass_refused && long_pass_suits(job->runner->engine, job_batch_entry(job).count) &&
           (batch->count == 0 || batch->jobs[0]->request->priority <= job->request->priority);
}

struct batch *batch_of(const struct job *job)
{
    if (job->batch)
        return job->batch;
    enum batch_class kind = job_is_encoding(job)                                ? BATCH_ENCODE
                            : wants_long_pass(job)                              ? BATCH_LONG_PREFILL
                            : job->request->priority == PRIORITY_INTERACTIVE    ? BATCH_INTERACTIVE
                            : job_batch_entry(job).count <= SHORT_PROMPT_TOKENS ? BATCH_DECODE
                                                                                : BATCH_PREFILL;
    return &job->runner->batches[kind];
}

static bool find_room(struct job *job, const struct jobs *started, int count)
{
    struct err err;
    while (sequence_reserve(job->sequence, count, &err) < 0)
        if (!job_find_memory(job, started, &err))
            return false;
    return true;
}

/* A pass takes as long as all its rows together. So a prompt does not join if it does not fit whole, if it would slow
 * down a more urgent job, or if it can soon reuse another's prefix. */
static bool may_join(const struct batch *batch, const struct job *job, int rows)
{
    int count = job_batch_entry(job).count;
    if (batch->count == BATCH_MAX_JOBS || count > rows - batch->rows)
        return false;
    for (int i = 0; i < batch->count && count > 1; i++)
        if (job->request->priority > batch->jobs[i]->request->priority || prefix_match_should_wait(job, batch->jobs[i]))
            return false;
    return true;
}

static enum batch_class class_of(const struct batch *batch, const struct job *job)
{
    return (enum batch_class)(batch - job->runner->batches);
}

static void fill_long_prefill(struct batch *batch, struct job *job, const struct jobs *started)
{
    prefix_match_catch_up(job, started);
    if (!wants_long_pass(job) || !spec_prepare(job))
        return;
    batch->entries[0] = job_batch_entry(job);
    batch->pass = long_pass_begin(job->runner->engine, batch->entries);
    if ((job->long_pass_refused = !batch->pass))
        return;
    job->batch = batch;
    batch->jobs[batch->count++] = job;
    batch->rows = batch->entries[0].count;
}

void batch_fill(struct batch *batch, struct job *const *jobs, size_t count, const struct jobs *started)
{
    enum batch_class kind = class_of(batch, jobs[0]);
    batch->pass_ns = batch->predicted = 0;
    if (kind == BATCH_ENCODE || kind == BATCH_LONG_PREFILL) {
        (kind == BATCH_ENCODE ? encode_fill : fill_long_prefill)(batch, jobs[0], started);
        return;
    }
    int rows = batch_class_rows(kind);
    for (size_t i = 0; i < count && batch->rows < rows; i++) {
        prefix_match_catch_up(jobs[i], started);
        struct batch_entry entry = job_batch_entry(jobs[i]);
        entry.count = MIN(entry.count, rows);
        if ((batch->count > 0 && !may_join(batch, jobs[i], rows)) || !spec_prepare(jobs[i]) ||
            !find_room(jobs[i], started, entry.count))
            continue;
        jobs[i]->batch = batch;
        batch->jobs[batch->count] = jobs[i];
        batch->entries[batch->count++] = entry;
        batch->rows += entry.count;
    }
    if (batch->count == 0)
        return;
    spec_add_drafts(batch);
    pass_begin(batch->pass, batch->entries, batch->count);
}

static bool is_long(const struct batch *batch)
{
    return class_of(batch, batch->jobs[0]) == BATCH_LONG_PREFILL;
}

/* Whoever preempts a job is waiting for its memory, and a long pass may take minutes to end. */
static bool abandoned(const struct batch *batch)
{
    if (is_long(batch) && batch->jobs[0]->state == JOB_PREEMPTED)
        return true;
    for (int i = 0; i < batch->count; i++)
        if (!batch->jobs[i]->cancelled)
            return false;
    return true;
}

/* Rows that wait for the LM head, which takes several at a time. */
struct predictions {
    int32_t rows[HEAD_MAX_ROWS];
    struct job *jobs[HEAD_MAX_ROWS];
    int positions[HEAD_MAX_ROWS];
    int count;
};

/* Gives jobs the results of `count` rows that have been through the LM head, each of a different job. Logits are
 * downloaded only if some job needs them. */
static void sample_rows(struct pass *pass, const struct predictions *waiting, int first, int count)
{
    struct sample_params row_params[HEAD_MAX_ROWS];
    int32_t tokens[HEAD_MAX_ROWS];
    bool sampled = count > 0;
    for (int i = 0; i < count && sampled; i++)
        sampled = job_plan_sample(waiting->jobs[first + i], &row_params[i]);
    sampled = sampled && pass_sample(pass, first, row_params, count, tokens);

    bool restored = false;
    for (int i = 0; i < count; i++) {
        struct job *job = waiting->jobs[first + i];
        const struct engine *engine = job->runner->engine;
        struct err err;
        if (sampled && engine_check(engine, &err) == 0 && job_take_sampled(job, tokens[i]))
            continue;
        if (sampled && row_params[i].adjust_count > 0 && !restored) { /* the device has adjusted the logits in place */
            pass_predict(pass, waiting->rows, waiting->count);
            restored = true;
        }
        const float *logits = pass_logits(pass, first + i);
        if (engine_check(engine, &err) < 0)
            job_fail(job, &err);
        else if (sampled)
            job_resample(job, logits);
        else
            job_predict(job, waiting->positions[first + i], logits);
    }
}

static void flush(struct pass *pass, struct predictions *waiting)
{
    if (waiting->count == 0)
        return;
    pass_predict(pass, waiting->rows, waiting->count);
    sample_rows(pass, waiting, 0, waiting->count);
    waiting->count = 0;
}

/* Samples from each row in turn, and stops at the first draft token that differs from what was sampled. */
static void verify_drafts(const struct batch *batch)
{
    _Static_assert((int)MAX_DRAFT_TOKENS < HEAD_MAX_ROWS, "the head takes them all at once");
    struct job *job = batch->jobs[0];
    struct predictions all = { .count = batch->rows };
    for (int i = 0; i < all.count; i++) {
        all.rows[i] = i;
        all.jobs[i] = job;
        all.positions[i] = job->sequence->length - all.count + i;
    }
    pass_predict(batch->pass, all.rows, all.count);
    for (int i = 0; i < all.count && job->state != JOB_ENDED; i++) {
        if (job->tokens.ids[all.positions[i]] != job->sequence->tokens[all.positions[i]])
            break;
        sample_rows(batch->pass, &all, i, 1);
    }
}

/* Runs the LM head for the next slice of a long pass, or else for the whole batch. */
static void predict(const struct batch *batch)
{
    struct predictions waiting = { 0 };
    for (int i = 0, row = 0; i < batch->count; i++) {
        int end = batch->entries[i].sequence->length;
        for (int position = end - batch->entries[i].count; position < end; position++, row++) {
            if (row < batch->predicted || row >= batch->predicted + BATCH_MAX_ROWS ||
                !job_wants(batch->jobs[i], position))
                continue;
            waiting.rows[waiting.count] = row;
            waiting.jobs[waiting.count] = batch->jobs[i];
            waiting.positions[waiting.count++] = position;
            if (waiting.count == HEAD_MAX_ROWS)
                flush(batch->pass, &waiting);
        }
    }
    flush(batch->pass, &waiting);
}

static enum pass_status take_step(struct batch *batch, struct err *err)
{
    enum pass_status status = batch->predicted ? PASS_FINISHED : pass_advance(batch->pass, err);
    if (status != PASS_FINISHED)
        return status;
    (batch->entries->sequence->drafts ? verify_drafts : predict)(batch);
    batch->predicted += BATCH_MAX_ROWS;
    return batch->predicted < batch->rows ? PASS_GOING : PASS_FINISHED;
}

bool batch_run(struct batch *batch, uint64_t deadline)
{
    if (batch->count == 0)
        return true;
    if (class_of(batch, batch->jobs[0]) == BATCH_ENCODE)
        return encode_run(batch, deadline);
    enum pass_status status = PASS_GOING;
    struct err err;
    uint64_t began = uv_hrtime();
    while (!abandoned(batch) && (status = take_step(batch, &err)) <= PASS_WAITING) {
        if (status == PASS_WAITING || uv_hrtime() >= deadline) {
            batch->pass_ns += uv_hrtime() - began;
            return status != PASS_WAITING;
        }
    }
    if (status == PASS_FINISHED)
        spec_after_pass(batch, batch->pass_ns + uv_hrtime() - began);
    else
        pass_leave(batch->pass);
    if (is_long(batch))
        long_pass_end(TAKE(batch->pass));
    for (int i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        job->batch = NULL;
        if (status == PASS_FINISHED)
            job_after_pass(job);
        if (status == PASS_FAILED)
            job_fail(job, &err);
    }
    batch->count = batch->rows = 0;
    return true;
}
