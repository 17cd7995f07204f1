/* 1. A model runs so many jobs at once. A vacancy goes to the most urgent, and then to the client that has fewest.
 * 2. The device goes to the batch with the most urgent job, and equals get equal time.
 * 3. In a batch the most urgent are first, and then the client, and its job, that has gone longest without.
 * Whatever has been passed over for too long is urgent. */
#include "executor/batch_queue.h"

#include "executor/batch.h"
#include "executor/prefix_match.h"

#include <uv.h>

/* For one model and priority. A client that has none running may start one beyond the first number. */
enum { AT_ONCE = 16, MOST_AT_ONCE = 64 };

/* A turn ends with its pass, or at the first step to end after TURN_NS. */
static const uint64_t TURN_NS = 20000000, OVERDUE_NS = 3000000000;

void rota_init(struct rota *rota)
{
    *rota = (struct rota){ .useful_turns = 1 };
    TAILQ_INIT(&rota->waiting);
    TAILQ_INIT(&rota->started);
}

void rota_done(struct rota *rota)
{
    free(rota->lineup);
}

static struct jobs *list_for(struct rota *rota, const struct job *job)
{
    return job->sequence ? &rota->started : &rota->waiting;
}

void rota_add(struct rota *rota, struct job *job)
{
    TAILQ_INSERT_TAIL(list_for(rota, job), job, link);
    job->fed_at = job->turn_at = uv_hrtime();
    rota->changed = true;
}

void rota_remove(struct rota *rota, struct job *job)
{
    TAILQ_REMOVE(list_for(rota, job), job, link);
    rota->changed = true;
}

static bool are_peers(const struct job *a, const struct job *b)
{
    return a->runner == b->runner && a->request->priority == b->request->priority;
}

/* 1. */
static struct job *next_to_start(const struct rota *rota)
{
    struct job *job, *other, *best = NULL;
    int fewest = 0;
    TAILQ_FOREACH (job, &rota->waiting, link) {
        int peers = 0, own = 0;
        TAILQ_FOREACH (other, &rota->started, link) {
            peers += are_peers(job, other);
            own += are_peers(job, other) && job->request->client == other->request->client;
        }
        if (peers < (own ? AT_ONCE : MOST_AT_ONCE) &&
            (!best || ((int)job->request->priority - (int)best->request->priority ?: own - fewest) < 0)) {
            best = job;
            fewest = own;
        }
    }
    return best;
}

static void start_jobs(struct rota *rota)
{
    for (struct job *job; rota->changed && (job = next_to_start(rota));) {
        rota_remove(rota, job);
        job_start(job);
        job->advanced = true;
        reuse_catch_up(job, &rota->started);
        rota_add(rota, job);
    }
    rota->changed = false;
}

static int urgency(const struct job *job, uint64_t waited)
{
    return waited > OVERDUE_NS ? -1 : (int)job->request->priority;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static bool is_stalled(const struct rota *rota, const struct batch *batch)
{
    return batch->stalled_at == rota->useful_turns;
}

/* 2. One that is waiting for the disk lets its equals have a turn before it looks again. */
static struct batch *next_batch(struct rota *rota, uint64_t now)
{
    struct batch *best = NULL;
    int best_urgency = 0;
    struct job *job;
    TAILQ_FOREACH (job, &rota->started, link) {
        struct batch *batch = batch_of(job);
        batch->spent = MAX(batch->spent, rota->spent); /* it saves up no time while it is idle */
        int own = urgency(job, now - job->turn_at);
        if (!best || (own - best_urgency ?: is_stalled(rota, batch) - is_stalled(rota, best)
                                             ?: compare(batch->spent, best->spent)) < 0) {
            best = batch;
            best_urgency = own;
        }
    }
    return best;
}

/* 3. */
static int first_in_batch(const void *a, const void *b)
{
    const struct job *first = *(struct job *const *)a, *second = *(struct job *const *)b;
    return first->urgency - second->urgency
               ?: compare(first->client_fed_at, second->client_fed_at) ?: compare(first->fed_at, second->fed_at);
}

static void fill(struct rota *rota, struct batch *batch, uint64_t now)
{
    enum { PASSES = 10 }; /* one may take seconds, so a job is overdue only after many times that long */
    size_t count = 0;
    struct job *job;
    TAILQ_FOREACH (job, &rota->started, link) {
        if (batch_of(job) != batch)
            continue;
        GROW(rota->lineup, rota->lineup_capacity, count + 1);
        rota->lineup[count++] = job;
    }
    for (size_t i = 0; i < count; i++) {
        job = rota->lineup[i];
        job->urgency = urgency(job, (now - job->fed_at) / PASSES);
        job->client_fed_at = 0;
        for (size_t j = 0; j < count; j++)
            if (rota->lineup[j]->request->client == job->request->client)
                job->client_fed_at = MAX(job->client_fed_at, rota->lineup[j]->fed_at);
    }
    qsort(rota->lineup, count, sizeof *rota->lineup, first_in_batch);
    batch_fill(batch, rota->lineup, count, &rota->started);
}

/* A pass that waits may be waiting for slots that a lesser one holds, so that one goes on until it lets go. */
static void unblock(struct runner *runner, const struct batch *waiting)
{
    for (struct batch *other = runner->batches; other < runner->batches + LANE_COUNT; other++)
        if (other != waiting && other->count > 0 && other->pass && pass_holds_experts(other->pass))
            batch_run(other, 0);
}

void rota_turn(struct rota *rota)
{
    start_jobs(rota);
    uint64_t began = uv_hrtime();
    struct batch *batch = next_batch(rota, began);
    if (!batch)
        return;
    struct job *job;
    TAILQ_FOREACH (job, &rota->started, link)
        job->turn_at = batch_of(job) == batch ? began : job->turn_at;
    if (batch->count == 0)
        fill(rota, batch, began);
    if (batch_run(batch, began + TURN_NS)) {
        rota->useful_turns++;
    } else {
        batch->stalled_at = rota->useful_turns;
        unblock(batch->jobs[0]->runner, batch);
    }
    rota->spent = batch->spent;
    batch->spent += uv_hrtime() - began;
}
