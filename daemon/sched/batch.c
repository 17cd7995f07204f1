#include "sched/batch.h"

struct batch {
    struct job *jobs[BATCH_MAX_JOBS];
    struct feed feeds[BATCH_MAX_JOBS];
    int count, rows;
};

static void start(struct job *job, struct job *const *others, int count)
{
    struct match match = job_match(job);
    prompt_cache_search(&job->runner->cache, &match);
    for (int i = 0; i < count; i++)
        if (others[i]->sequence)
            match_consider(&match, others[i]->sequence);
    job_start(job, &match);
}

static void add(struct batch *batch, struct job *job, struct feed feed)
{
    feed.count = MIN(feed.count, BATCH_MAX_ROWS - batch->rows);
    if (feed.count == 0)
        return;
    struct err err;
    while (sequence_reserve(feed.sequence, feed.count, &err) < 0) {
        if (!prompt_cache_shrink(&job->runner->cache)) {
            job->fault = err;
            job->finished = true;
            return;
        }
    }
    batch->jobs[batch->count] = job;
    batch->feeds[batch->count++] = feed;
    batch->rows += feed.count;
}

static bool abandoned(const struct batch *batch)
{
    for (int i = 0; i < batch->count; i++)
        if (!batch->jobs[i]->cancelled)
            return false;
    return true;
}

/* Rows that wait for the head, which takes several at a time. */
struct predictions {
    int32_t rows[HEAD_MAX_ROWS];
    struct job *jobs[HEAD_MAX_ROWS];
    int positions[HEAD_MAX_ROWS];
    int count;
};

static void flush(const struct pass *pass, struct predictions *waiting)
{
    if (waiting->count > 0)
        pass_predict(pass, waiting->rows, waiting->count);
    for (int i = 0; i < waiting->count; i++)
        job_predict(waiting->jobs[i], waiting->positions[i], pass_logits(pass, i));
    waiting->count = 0;
}

static void predict(const struct batch *batch, const struct pass *pass)
{
    struct predictions waiting = { 0 };
    for (int i = 0, row = 0; i < batch->count; i++) {
        int end = batch->feeds[i].sequence->length;
        for (int position = end - batch->feeds[i].count; position < end; position++, row++) {
            if (!job_wants(batch->jobs[i], position))
                continue;
            waiting.rows[waiting.count] = row;
            waiting.jobs[waiting.count] = batch->jobs[i];
            waiting.positions[waiting.count++] = position;
            if (waiting.count == HEAD_MAX_ROWS)
                flush(pass, &waiting);
        }
    }
    flush(pass, &waiting);
}

void batch_step(struct runner *runner, struct job *const *jobs, int count)
{
    for (int i = 0; i < count; i++)
        if (!jobs[i]->sequence)
            start(jobs[i], jobs, count);

    struct batch batch = { 0 };
    for (int i = 0; i < count; i++)
        if (job_feed(jobs[i]).count == 1)
            add(&batch, jobs[i], job_feed(jobs[i]));
    for (int i = 0; i < count; i++)
        if (job_feed(jobs[i]).count > 1)
            add(&batch, jobs[i], job_feed(jobs[i]));
    if (batch.count == 0)
        return;

    struct pass pass = pass_begin(runner->engine, batch.feeds, batch.count);
    while (!pass_advance(&pass))
        if (abandoned(&batch))
            return;
    predict(&batch, &pass);
    for (int i = 0; i < batch.count; i++)
        job_fed(batch.jobs[i]);
}
