#include "sched/batch.h"

#include <uv.h>

struct batch *batch_of(const struct job *job)
{
    return job->request->priority == PRIORITY_INTERACTIVE ? &job->runner->interactive : &job->runner->ordinary;
}

static void start(struct job *job, struct job *const *others, int count)
{
    struct match match = job_match(job);
    prompt_cache_search(&job->runner->cache, &match);
    for (int i = 0; i < count; i++)
        if (others[i]->sequence)
            match_consider(&match, others[i]->sequence);
    job_start(job, &match);
    match_mark(&match, job->sequence);
}

static bool has_room(struct batch *batch, const struct job *job, struct feed feed, struct err *err)
{
    return (batch->pass || pass_new(job->runner->engine, &batch->pass, err) == 0) &&
           sequence_reserve(feed.sequence, feed.count, err) == 0;
}

static bool shed_experts(struct engine *engine)
{
    enum { PART = 32 };
    uint64_t room = engine_experts(engine).room;
    engine_resize(engine, room - howmany(room, PART));
    return engine_experts(engine).room < room;
}

/* Frees the least valuable of the model's own memory. One that is whole stays so until no other model can give way. */
static bool give_way(struct job *job)
{
    enum { CACHE_PART = 4 }; /* of the experts' room, that sequences may take from them */
    struct runner *runner = job->runner;
    struct expert_status experts = engine_experts(runner->engine);
    bool elastic = experts.room < experts.bytes.most || job->last_resort;
    return (elastic && state_pool_bytes(runner->states) < experts.room / CACHE_PART && shed_experts(runner->engine)) ||
           prompt_cache_shrink(&runner->cache) || (elastic && shed_experts(runner->engine)) ||
           sequence_unmark(job->sequence);
}

static void add(struct batch *batch, struct job *job, struct feed feed)
{
    feed.count = MIN(feed.count, BATCH_MAX_ROWS - batch->rows);
    if (feed.count == 0)
        return;
    struct err err;
    while (!has_room(batch, job, feed, &err)) {
        if (!give_way(job)) {
            job->fault = err;
            job->starved = true;
            return;
        }
    }
    job->in_pass = true;
    batch->jobs[batch->count] = job;
    batch->feeds[batch->count++] = feed;
    batch->rows += feed.count;
}

void batch_fill(struct batch *batch, struct job *const *jobs, int count)
{
    for (int i = 0; i < count; i++)
        if (!jobs[i]->sequence)
            start(jobs[i], jobs, count);
    for (int i = 0; i < count; i++)
        if (job_feed(jobs[i]).count == 1)
            add(batch, jobs[i], job_feed(jobs[i]));
    for (int i = 0; i < count; i++)
        if (job_feed(jobs[i]).count > 1)
            add(batch, jobs[i], job_feed(jobs[i]));
    if (batch->count > 0)
        pass_begin(batch->pass, batch->feeds, batch->count);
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

static void predict(const struct batch *batch)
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
                flush(batch->pass, &waiting);
        }
    }
    flush(batch->pass, &waiting);
}

void batch_run(struct batch *batch, uint64_t deadline)
{
    enum progress progress = PASS_GOING;
    struct err err;
    while (!abandoned(batch) && (progress = pass_advance(batch->pass, &err)) <= PASS_WAITING)
        if (progress == PASS_WAITING || uv_hrtime() >= deadline)
            return;
    if (progress == PASS_FINISHED)
        predict(batch);
    else if (batch->count > 0)
        pass_leave(batch->pass);
    for (int i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        job->in_pass = false;
        if (progress == PASS_FINISHED)
            job_fed(job);
        if (progress == PASS_FAILED) {
            job->fault = err;
            job->finished = true;
        }
    }
    batch->count = batch->rows = 0;
}
