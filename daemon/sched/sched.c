/* A request waits for its model's profile, is prepared on a worker, waits for the weights, and runs on the executor.
 * Every event just records what happened and wakes advance(), which alone moves requests on and calls their owners. */
#include "sched/sched.h"

#include "sched/executor.h"
#include "sched/prepare.h"
#include "sched/residency.h"
#include "sched/room.h"

#include <math.h>

enum { MAX_TASKS = 4096 };

enum stage { AWAITING_PROFILE, PREPARING, AWAITING_WEIGHTS, RUNNING, STARVED, OVER };

struct task {
    TAILQ_ENTRY(task) link;
    struct sched *sched;
    struct request *request;
    struct resident *resident;
    enum stage stage;
    struct err fault; /* the first thing that went wrong, or why it was stopped */
    uint64_t submitted_at;
    uint64_t reported; /* the last progress */
    uint64_t freed;    /* the residency's count when it last went to the executor */
    struct ticket ticket;

    uv_work_t work;
    const struct profile *profile; /* the resident's, when the work was queued */
    bool stale, reopened;          /* a local model's files have changed; it has followed such a change already */
    struct err refusal;
};

struct sched {
    struct residency residency;
    TAILQ_HEAD(, task) tasks;
    int task_count;
    uv_async_t wake;
    uv_timer_t timer;
    bool stopping;
};

static void fail(struct task *task, const struct err *err)
{
    if (!task->fault.code)
        task->fault = *err;
    task->ticket.job.cancelled = true;
}

static void prepare(uv_work_t *work)
{
    struct task *task = CONTAINER_OF(work, struct task, work);
    const struct resident *resident = task->resident;
    const struct fileset *files = resident->located.files;
    task->stale = !task->reopened &&
                  (fileset_stamp(files) != resident->stamp || checkpoint_is_stale(task->profile->checkpoint, files));
    struct err err;
    if (!task->stale && prepare_request(task->profile, task->request, &task->ticket.job.cancelled, &err) < 0)
        task->refusal = err;
}

/* Moves to a fresh copy of a local model whose files have changed. Requests under way finish on the old one. */
static void reopen(struct task *task)
{
    struct resident *old = task->resident;
    struct located located = { xstrdup(old->located.key), xstrdup(old->located.name), true,
                               fileset_of_folder(old->located.key) };
    fileset_set_annex(located.files, fileset_annex(old->located.files));
    old->retired = true;
    struct resident *fresh = residency_join(&task->sched->residency, &located, (int)old->quantize, &task->fault);
    if (!fresh)
        return;
    fresh->pinned = old->pinned;
    fresh->keep_alive = old->keep_alive;
    resident_leave(old);
    task->resident = fresh;
    task->reopened = true;
    task->stage = AWAITING_PROFILE;
}

static void prepared(uv_work_t *work, int status)
{
    (void)status;
    struct task *task = CONTAINER_OF(work, struct task, work);
    task->stage = task->request->kind < REQUEST_LOAD ? OVER : AWAITING_WEIGHTS;
    if (task->refusal.code)
        fail(task, &task->refusal);
    else if (task->stale && !task->fault.code)
        reopen(task);
    uv_async_send(&task->sched->wake);
}

static void report(struct task *task, const char *stage, uint64_t done, uint64_t total)
{
    if (task->request->on_progress && !task->fault.code && done != task->reported)
        task->request->on_progress(task->request, stage, done, total);
    task->reported = done;
}

static void hand_over(struct task *task)
{
    task->stage = RUNNING;
    task->freed = task->sched->residency.freed;
    executor_submit(task->sched->residency.executor, &task->ticket);
}

static bool any_is_working(const struct sched *sched)
{
    const struct task *task;
    TAILQ_FOREACH (task, &sched->tasks, link)
        if (task->stage == RUNNING || task->stage == PREPARING || task->resident->chore == CHORE_LOAD)
            break;
    return task != NULL;
}

/* It goes on once another model has given up memory, or else at the cost of its own experts, or else when another
 * request has ended. It fails only if all that are left are starved too, which frees memory for those. */
static void feed_starved(struct task *task)
{
    struct residency *residency = &task->sched->residency;
    struct job *job = &task->ticket.job;
    bool freed = task->freed != residency->freed;
    if (!freed && !task->fault.code &&
        (room_for_pages(task->resident) || (job->last_resort && any_is_working(task->sched))))
        return;
    if (!freed && job->last_resort)
        fail(task, &job->fault);
    else
        job->fault.code = ERR_NONE;
    job->last_resort |= !freed;
    job->starved = false;
    hand_over(task);
}

static void run(struct task *task)
{
    struct request *request = task->request;
    struct resident *resident = task->resident;
    if (request->pin >= 0)
        resident->pinned = request->pin;
    if (!isnan(request->keep_alive))
        resident->keep_alive = request->keep_alive;
    struct expert_status experts = engine_experts(resident->runner.engine);
    resident->hungry = experts.room < experts.bytes.most;
    if (request->kind == REQUEST_LOAD) {
        task->stage = OVER;
        return;
    }

    struct job *job = &task->ticket.job;
    request->outcome.quantize = resident_quantized(resident);
    job->request = request;
    job->runner = &resident->runner;
    job->submitted_at = uv_hrtime();
    request->outcome.load_ms = (double)(job->submitted_at - task->submitted_at) / 1e6;
    hand_over(task);
}

static void end(struct task *task)
{
    struct sched *sched = task->sched;
    TAILQ_REMOVE(&sched->tasks, task, link);
    sched->task_count--;
    resident_leave(task->resident);
    sched->residency.freed++;
    uv_async_send(&sched->wake);
    task->request->done(task->request, task->fault.code ? &task->fault : NULL);
    free(task);
}

static void move_on(struct task *task)
{
    struct resident *resident = task->resident;
    if (task->stage == STARVED)
        feed_starved(task);
    if (task->stage == PREPARING || task->stage == RUNNING || task->stage == STARVED)
        return;
    if (resident->fault.code && task->stage != OVER)
        fail(task, &resident->fault);

    if (task->fault.code) {
        task->stage = OVER;
    } else if (task->stage == AWAITING_PROFILE && resident->profile) {
        task->stage = PREPARING;
        task->profile = resident->profile;
        uv_queue_work(task->sched->residency.loop, &task->work, prepare, prepared);
    } else if (task->stage == AWAITING_WEIGHTS && resident->runner.engine) {
        run(task);
    } else if (task->stage == AWAITING_WEIGHTS) {
        resident->wants_weights = true;
        if (resident->unpacking.total && !resident->watch.total)
            report(task, "unpack", resident->unpacking.done, resident->unpacking.total);
        else
            report(task, "load", resident->watch.done, resident->watch.total);
    }
    if (task->stage == OVER)
        end(task);
}

static void deliver(struct news *news)
{
    struct task *task = CONTAINER_OF(news->ticket, struct task, ticket);
    size_t prompt = task->request->outcome.prompt.count;
    report(task, "prefill", MIN((size_t)news->fed, prompt), prompt);
    if (!task->fault.code)
        task->request->on_growth(task->request, &news->growth, news->calls_before);
    message_done(&news->growth);
    if (news->standing == STANDING_STARVED)
        task->stage = STARVED;
    if (news->standing != STANDING_ENDED)
        return;
    task->stage = OVER;
    if (task->ticket.job.fault.code)
        fail(task, &task->ticket.job.fault);
}

static void on_timer(uv_timer_t *timer)
{
    uv_async_send(&CONTAINER_OF(timer, struct sched, timer)->wake);
}

static void advance(uv_async_t *wake)
{
    struct sched *sched = CONTAINER_OF(wake, struct sched, wake);
    for (struct news news; executor_next_news(sched->residency.executor, &news);)
        deliver(&news);

    struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link)
        resident->wants_weights = false;
    for (struct task *task = TAILQ_FIRST(&sched->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        move_on(task);
    }

    int64_t wait = residency_tend(&sched->residency);
    if (wait >= 0)
        uv_timer_start(&sched->timer, on_timer, (uint64_t)wait, 0);
    else
        uv_timer_stop(&sched->timer);

    if (sched->stopping && TAILQ_EMPTY(&sched->residency.residents)) {
        executor_stop(sched->residency.executor);
        uv_close((uv_handle_t *)&sched->wake, NULL);
        uv_close((uv_handle_t *)&sched->timer, NULL);
    }
}

int sched_open(uv_loop_t *loop, const struct device_options *options, struct sched **ret, struct err *err)
{
    struct sched *sched = xcalloc(1, sizeof *sched);
    if (device_open(options, &sched->residency.ledger, err) < 0) {
        free(sched);
        return -1;
    }
    sched->residency.executor = executor_start(&sched->wake);
    if (!sched->residency.executor) {
        sched_close(sched);
        return err_set(err, ERR_OUT_OF_MEMORY, "cannot start a thread");
    }
    sched->residency.loop = loop;
    sched->residency.changed = &sched->wake;
    TAILQ_INIT(&sched->residency.residents);
    TAILQ_INIT(&sched->tasks);
    uv_async_init(loop, &sched->wake, advance);
    uv_timer_init(loop, &sched->timer);
    *ret = sched;
    return 0;
}

/* Every copy of the model with this key, or every model. */
static void retire(struct sched *sched, const char *key, const char *reason)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link)
        resident->retired |= !key || strcmp(resident->located.key, key) == 0;

    struct err err;
    err_write(&err, ERR_INTERRUPTED, "%s", reason);
    struct task *task;
    TAILQ_FOREACH (task, &sched->tasks, link)
        if (!key || strcmp(task->resident->located.key, key) == 0)
            fail(task, &err);
    uv_async_send(&sched->wake);
}

void sched_stop(struct sched *sched)
{
    sched->stopping = true;
    retire(sched, NULL, "moed is shutting down");
}

void sched_close(struct sched *sched)
{
    if (!sched)
        return;
    sched->residency.ledger.backend->close(sched->residency.ledger.backend);
    free(sched);
}

int sched_submit(struct sched *sched, struct located *model, struct request *request, struct err *err)
{
    if (sched->task_count == MAX_TASKS) {
        located_done(model);
        return err_set(err, ERR_BUSY, "%d requests are open, which is the limit; try again later", MAX_TASKS);
    }
    struct resident *resident = residency_join(&sched->residency, model, request->quantize, err);
    if (!resident)
        return -1;
    struct task *task = request->task = xcalloc(1, sizeof *task);
    task->sched = sched;
    task->request = request;
    task->resident = resident;
    task->submitted_at = uv_hrtime();
    TAILQ_INSERT_TAIL(&sched->tasks, task, link);
    sched->task_count++;
    uv_async_send(&sched->wake);
    return 0;
}

void sched_cancel(struct request *request)
{
    fail(request->task, &(struct err){ ERR_CANCELLED, "the request was cancelled" });
    uv_async_send(&request->task->sched->wake);
}

bool sched_is_busy(const struct sched *sched, const char *key)
{
    return residency_is_busy(&sched->residency, key);
}

bool sched_unload(struct sched *sched, const char *key)
{
    bool loaded = residency_find(&sched->residency, key, -1) != NULL;
    if (!sched->stopping)
        retire(sched, key, "the model was unloaded");
    return loaded;
}

static struct model_status status_of(const struct resident *resident)
{
    bool loading = !resident->profile || resident->wants_weights;
    return (struct model_status){
        .key = resident->located.key,
        .name = resident->located.name,
        .state = resident->runner.engine ? "ready"
                 : loading               ? "loading"
                                         : "tokenizer",
        .quantize = resident_quantized(resident),
        .pinned = resident->pinned,
        .time_left = resident_time_left(resident),
        .bytes = resident->account.used,
        .bytes_per_token = resident->profile ? resident->bytes_per_token : 0,
        .requests = resident->users,
        .experts = resident->runner.engine ? engine_experts(resident->runner.engine) : (struct expert_status){ 0 },
    };
}

bool sched_model_at(const struct sched *sched, int index, struct model_status *ret)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &sched->residency.residents, link) {
        if (!resident->retired && index-- == 0) {
            *ret = status_of(resident);
            return true;
        }
    }
    return false;
}

struct model_status sched_model_of(const struct request *request)
{
    return status_of(request->task->resident);
}

const struct ledger *sched_ledger(const struct sched *sched)
{
    return &sched->residency.ledger;
}
