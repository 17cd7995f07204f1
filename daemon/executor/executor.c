#include "executor/executor.h"

#include "base/mem.h"
#include "executor/batch_queue.h"

#include <pthread.h>

struct executor {
    uv_thread_t thread;
    uv_async_t *wake;
    struct rota rota;            /* the thread's own */
    _Atomic uint64_t step_began; /* or 0 */

    pthread_mutex_t lock;
    pthread_cond_t arrival;
    struct jobs inbox;
    TAILQ_HEAD(, ticket) news;
    TAILQ_HEAD(, runner) resizes;
    bool stopping;
};

static enum standing standing_of(const struct job *job)
{
    return job->finished || job->cancelled ? STANDING_ENDED
           : job->yielding                 ? STANDING_ASIDE
           : job->starved                  ? STANDING_STARVED
                                           : STANDING_RUNNING;
}

static void pass_scores_on(const struct outcome *outcome, size_t *row, struct scores *scores)
{
    for (; *row < outcome->logprob_count; ++*row) {
        GROW(scores->at, scores->capacity, scores->count + 1 + outcome->top_count);
        scores->at[scores->count++] = (struct scored){ outcome->reply.ids[*row], outcome->logprobs[*row] };
        for (int i = 0; i < outcome->top_count; i++)
            scores->at[scores->count++] = outcome->top[*row * outcome->top_count + i];
    }
}

/* Tells the loop how a job stands, if that has changed, and lets go of it unless it is running. */
static void post(struct executor *executor, struct job *job)
{
    struct ticket *ticket = CONTAINER_OF(job, struct ticket, job);
    enum standing standing = job->batch ? STANDING_RUNNING : standing_of(job);
    if (standing == STANDING_RUNNING && !job->advanced)
        return;
    job->advanced = false;
    int fed = job->sequence ? job->sequence->length : 0;
    if (standing != STANDING_RUNNING)
        rota_remove(&executor->rota, job);
    if (standing == STANDING_ASIDE)
        job_set_aside(job);
    if (standing == STANDING_ENDED)
        job_end(job);

    pthread_mutex_lock(&executor->lock);
    message_pass_on(&job->request->outcome.message, &ticket->posted, &ticket->growth);
    if (job->request->on_scores)
        pass_scores_on(&job->request->outcome, &ticket->rows_posted, &ticket->scores);
    ticket->fed = fed;
    ticket->encoded = job->encoded;
    ticket->standing = standing;
    if (!ticket->has_news)
        TAILQ_INSERT_TAIL(&executor->news, ticket, news_link);
    ticket->has_news = true;
    pthread_mutex_unlock(&executor->lock);
    uv_async_send(executor->wake);
}

static void post_all(struct executor *executor, const struct jobs *jobs)
{
    for (struct job *job = TAILQ_FIRST(jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        post(executor, job);
    }
}

bool executor_step(struct executor *executor)
{
    struct rota *rota = &executor->rota;
    pthread_mutex_lock(&executor->lock);
    for (struct job *job; (job = TAILQ_FIRST(&executor->inbox));) {
        TAILQ_REMOVE(&executor->inbox, job, link);
        rota_add(rota, job);
    }
    struct runner *resized = TAILQ_FIRST(&executor->resizes);
    if (resized)
        TAILQ_REMOVE(&executor->resizes, resized, resize_link);
    pthread_mutex_unlock(&executor->lock);
    if (!resized && TAILQ_EMPTY(&rota->waiting) && TAILQ_EMPTY(&rota->started))
        return false;

    if (resized && runner_resize(resized)) {
        executor_resize(executor, resized, resized->resize);
    } else if (resized) {
        resized->resizing = false;
        uv_async_send(executor->wake);
    }
    post_all(executor, &rota->waiting);
    post_all(executor, &rota->started);
    rota_turn(rota);
    post_all(executor, &rota->started);
    return true;
}

/* False when it is time to stop. */
static bool await_work(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    while (TAILQ_EMPTY(&executor->inbox) && TAILQ_EMPTY(&executor->resizes) && !executor->stopping)
        pthread_cond_wait(&executor->arrival, &executor->lock);
    bool stopping = executor->stopping;
    pthread_mutex_unlock(&executor->lock);
    return !stopping;
}

static void run(void *argument)
{
    struct executor *executor = argument;
    while (await_work(executor)) {
        do
            executor->step_began = uv_hrtime();
        while (executor_step(executor));
        executor->step_began = 0;
    }
}

uint64_t executor_step_ns(const struct executor *executor)
{
    uint64_t began = executor->step_began;
    return began ? uv_hrtime() - began : 0;
}

struct executor *executor_start(uv_async_t *wake)
{
    AUTO_FREE struct executor *executor = xcalloc(1, sizeof *executor);
    *executor =
        (struct executor){ .wake = wake, .lock = PTHREAD_MUTEX_INITIALIZER, .arrival = PTHREAD_COND_INITIALIZER };
    rota_init(&executor->rota);
    TAILQ_INIT(&executor->inbox);
    TAILQ_INIT(&executor->news);
    TAILQ_INIT(&executor->resizes);
    return uv_thread_create(&executor->thread, run, executor) == 0 ? TAKE(executor) : NULL;
}

void executor_stop(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    pthread_mutex_unlock(&executor->lock);
    pthread_cond_signal(&executor->arrival);
    uv_thread_join(&executor->thread);
    rota_done(&executor->rota);
    free(executor);
}

void executor_submit(struct executor *executor, struct ticket *ticket)
{
    pthread_mutex_lock(&executor->lock);
    TAILQ_INSERT_TAIL(&executor->inbox, &ticket->job, link);
    pthread_mutex_unlock(&executor->lock);
    pthread_cond_signal(&executor->arrival);
}

void executor_resize(struct executor *executor, struct runner *runner, struct resize resize)
{
    runner->resize = resize;
    runner->resizing = true;
    pthread_mutex_lock(&executor->lock);
    TAILQ_INSERT_TAIL(&executor->resizes, runner, resize_link);
    pthread_mutex_unlock(&executor->lock);
    pthread_cond_signal(&executor->arrival);
}

bool executor_next_news(struct executor *executor, struct news *ret)
{
    pthread_mutex_lock(&executor->lock);
    struct ticket *ticket = TAILQ_FIRST(&executor->news);
    if (ticket) {
        TAILQ_REMOVE(&executor->news, ticket, news_link);
        size_t calls_before = ticket->posted.calls - ticket->growth.call_count;
        *ret = (struct news){ ticket,           ticket->growth, calls_before,   ticket->fed,
                              ticket->standing, ticket->scores, ticket->encoded };
        ticket->scores = (struct scores){ 0 };
        ticket->growth = (struct message){ 0 };
        ticket->has_news = false;
    }
    pthread_mutex_unlock(&executor->lock);
    return ticket != NULL;
}
