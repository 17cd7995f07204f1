/* The rules are:
 * 1. A model runs a limited number of jobs at once. A vacancy goes to the most urgent job, and among those to the
 * client that has fewest running.
 * 2. The device goes to the batch that has the most urgent job, and equally urgent batches get equal time.
 * 3. Within a batch the most urgent jobs come first, then the client that has waited longest, then its job that has.
 * A job that has been passed over for too long becomes the most urgent, so none starves. */
#include "executor/batch_queue.h"

#include "executor/batch.h"
#include "executor/disk_prefix.h"
#include "executor/prefix_match.h"

#include <uv.h>

/* Running jobs for one model and priority. A client that has none running may start one beyond AT_ONCE. */
enum { AT_ONCE = 16, MAX_AT_ONCE = 64 };

/* A time slice ends with its pass, or with the first step to end after TIME_SLICE_NS. */
static const uint64_t TIME_SLICE_NS = 20000000, OVERDUE_NS = 3000000000;

void batch_queue_init(struct batch_queue *queue)
{
    *queue = (struct batch_queue){ .useful_slices = 1 };
    TAILQ_INIT(&queue->waiting);
    TAILQ_INIT(&queue->started);
}

void batch_queue_done(struct batch_queue *queue)
{
    free(queue->order);
}

static struct jobs *list_for(struct batch_queue *queue, const struct job *job)
{
    return job->sequence ? &queue->started : &queue->waiting;
}

void batch_queue_add(struct batch_queue *queue, struct job *job)
{
    TAILQ_INSERT_TAIL(list_for(queue, job), job, link);
    job->served_at = job->ran_at = uv_hrtime();
    queue->changed = true;
}

void batch_queue_remove(struct batch_queue *queue, struct job *job)
{
    TAILQ_REMOVE(list_for(queue, job), job, link);
    queue->changed = true;
}

static bool are_peers(const struct job *a, const struct job *b)
{
    return a->runner == b->runner && a->request->priority == b->request->priority;
}

/* Rule 1. */
static struct job *next_to_start(const struct batch_queue *queue)
{
    struct job *job, *other, *best = NULL;
    int best_own = 0;
    TAILQ_FOREACH (job, &queue->waiting, link) {
        int peers = 0, own = 0;
        TAILQ_FOREACH (other, &queue->started, link) {
            peers += are_peers(job, other);
            own += are_peers(job, other) && job->request->client == other->request->client;
        }
        if (peers >= (own ? AT_ONCE : MAX_AT_ONCE))
            continue;
        if (!best || job->request->priority < best->request->priority ||
            (job->request->priority == best->request->priority && own < best_own)) {
            best = job;
            best_own = own;
        }
    }
    return best;
}

static void start_jobs(struct batch_queue *queue)
{
    for (struct job *job; queue->changed && (job = next_to_start(queue));) {
        batch_queue_remove(queue, job);
        job_start(job);
        job->advanced = true;
        prefix_match_catch_up(job, &queue->started);
        batch_queue_add(queue, job);
    }
    queue->changed = false;
}

static int urgency(const struct job *job, uint64_t waited)
{
    return waited > OVERDUE_NS ? -1 : (int)job->request->priority;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static bool is_stalled(const struct batch_queue *queue, const struct batch *batch)
{
    return batch->stalled_at == queue->useful_slices;
}

/* Of two equally urgent batches, one that is waiting for the disk lets the other run before it looks again. */
static bool goes_before(const struct batch_queue *queue, const struct batch *batch, const struct batch *other)
{
    if (is_stalled(queue, batch) != is_stalled(queue, other))
        return is_stalled(queue, other);
    return batch->spent < other->spent;
}

/* A job that has ended, or has run out of memory while its prefix was read, may not have been handed back yet. */
static bool can_run(const struct job *job)
{
    return !job->disk || job->batch || (job->state == JOB_RUNNING && !disk_prefix_is_waiting(job));
}

/* Rule 2. */
static struct batch *next_batch(struct batch_queue *queue, uint64_t now)
{
    struct batch *best = NULL;
    int best_urgency = 0;
    struct job *job;
    TAILQ_FOREACH (job, &queue->started, link) {
        if (!can_run(job))
            continue;
        struct batch *batch = batch_of(job);
        batch->spent = MAX(batch->spent, queue->spent); /* an idle batch saves up no time */
        int own = urgency(job, now - job->ran_at);
        if (!best || own < best_urgency || (own == best_urgency && goes_before(queue, batch, best))) {
            best = batch;
            best_urgency = own;
        }
    }
    return best;
}

/* Rule 3. */
static int first_in_batch(const void *a, const void *b)
{
    const struct job *first = *(struct job *const *)a, *second = *(struct job *const *)b;
    if (first->urgency != second->urgency)
        return first->urgency - second->urgency;
    if (first->client_served_at != second->client_served_at)
        return compare(first->client_served_at, second->client_served_at);
    return compare(first->served_at, second->served_at);
}

static void fill(struct batch_queue *queue, struct batch *batch, uint64_t now)
{
    enum { PASSES = 10 }; /* a pass may take seconds, so the wait for a place in one is allowed this much longer */
    size_t count = 0;
    struct job *job;
    TAILQ_FOREACH (job, &queue->started, link) {
        if (!can_run(job) || batch_of(job) != batch)
            continue;
        GROW(queue->order, queue->order_capacity, count + 1);
        queue->order[count++] = job;
    }
    for (size_t i = 0; i < count; i++) {
        job = queue->order[i];
        job->urgency = urgency(job, (now - job->served_at) / PASSES);
        job->client_served_at = 0;
        for (size_t j = 0; j < count; j++)
            if (queue->order[j]->request->client == job->request->client)
                job->client_served_at = MAX(job->client_served_at, queue->order[j]->served_at);
    }
    qsort(queue->order, count, sizeof *queue->order, first_in_batch);
    batch_fill(batch, queue->order, count, &queue->started);
}

/* A waiting pass may need expert slots that a less urgent one has pinned, so that one runs until it unpins them. */
static void unblock(struct runner *runner, const struct batch *waiting)
{
    for (struct batch *other = runner->batches; other < runner->batches + BATCH_CLASS_COUNT; other++)
        if (other != waiting && other->count > 0 && other->pass && pass_holds_experts(other->pass))
            batch_run(other, 0);
}

void batch_queue_run_slice(struct batch_queue *queue)
{
    start_jobs(queue);
    struct job *job;
    TAILQ_FOREACH (job, &queue->started, link)
        disk_prefix_advance(job, &queue->started);
    uint64_t began = uv_hrtime();
    struct batch *batch = next_batch(queue, began);
    if (!batch && !TAILQ_EMPTY(&queue->started))
        disk_prefix_await(TAILQ_FIRST(&queue->started));
    if (!batch)
        return;
    TAILQ_FOREACH (job, &queue->started, link)
        job->ran_at = batch_of(job) == batch ? began : job->ran_at;
    if (batch->count == 0)
        fill(queue, batch, began);
    if (batch_run(batch, began + TIME_SLICE_NS)) {
        queue->useful_slices++;
    } else {
        batch->stalled_at = queue->useful_slices;
        unblock(batch->jobs[0]->runner, batch);
    }
    queue->spent = batch->spent;
    batch->spent += uv_hrtime() - began;
}
