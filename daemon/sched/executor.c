#include "sched/executor.h"

#include "sched/batch.h"

#include <pthread.h>

/* A turn ends with its pass, or at the first step to end after this long. */
enum { TURN_NS = 40 * 1000 * 1000 };

TAILQ_HEAD(tickets, ticket);

struct executor {
    pthread_t thread;
    uv_async_t *wake;
    struct tickets queue; /* the thread's own: by priority, then by age */
    uint64_t turns;

    pthread_mutex_t lock;
    pthread_cond_t arrival;
    struct tickets inbox, news;
    TAILQ_HEAD(, runner) resizes;
    bool stopping;
};

static void enqueue(struct executor *executor, struct ticket *ticket)
{
    struct ticket *ahead = TAILQ_LAST(&executor->queue, tickets);
    while (ahead && ahead->job.request->priority > ticket->job.request->priority)
        ahead = TAILQ_PREV(ahead, tickets, link);
    if (ahead)
        TAILQ_INSERT_AFTER(&executor->queue, ahead, ticket, link);
    else
        TAILQ_INSERT_HEAD(&executor->queue, ticket, link);
}

/* Sleeps until there is work. False when it is time to stop. */
static bool collect(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    while (TAILQ_EMPTY(&executor->inbox) && TAILQ_EMPTY(&executor->queue) && TAILQ_EMPTY(&executor->resizes) &&
           !executor->stopping)
        pthread_cond_wait(&executor->arrival, &executor->lock);
    for (struct ticket *ticket; (ticket = TAILQ_FIRST(&executor->inbox));) {
        TAILQ_REMOVE(&executor->inbox, ticket, link);
        enqueue(executor, ticket);
    }
    bool stopping = executor->stopping;
    pthread_mutex_unlock(&executor->lock);
    return !stopping;
}

/* Tells the loop how a job stands, and ends it if it is over. */
static void post(struct executor *executor, struct ticket *ticket)
{
    struct job *job = &ticket->job;
    int fed = job->sequence ? job->sequence->length : 0;
    enum standing standing = job->finished || job->cancelled ? STANDING_ENDED
                             : job->starved                  ? STANDING_STARVED
                                                             : STANDING_RUNNING;
    if (standing != STANDING_RUNNING)
        TAILQ_REMOVE(&executor->queue, ticket, link);
    if (standing == STANDING_ENDED)
        job_end(job);

    pthread_mutex_lock(&executor->lock);
    message_pass_on(&job->request->outcome.message, &ticket->posted, &ticket->growth);
    ticket->fed = fed;
    ticket->standing = standing;
    if (!ticket->has_news)
        TAILQ_INSERT_TAIL(&executor->news, ticket, news_link);
    ticket->has_news = true;
    pthread_mutex_unlock(&executor->lock);
    uv_async_send(executor->wake);
}

/* Posts the jobs that are cancelled, and those under way in the batch that has just had its turn, if there is one. */
static void post_all(struct executor *executor, const struct batch *batch)
{
    for (struct ticket *ticket = TAILQ_FIRST(&executor->queue), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        const struct job *job = &ticket->job;
        if (!job->in_pass && (job->cancelled || (job->sequence && batch_of(job) == batch)))
            post(executor, ticket);
    }
}

static struct batch *longest_waiting(const struct executor *executor)
{
    struct batch *batch = NULL;
    const struct ticket *ticket;
    TAILQ_FOREACH (ticket, &executor->queue, link)
        if (!batch || batch_of(&ticket->job)->last_turn < batch->last_turn)
            batch = batch_of(&ticket->job);
    return batch;
}

/* With its jobs that have started, and as many more as may, in the queue's order. */
static void fill(struct executor *executor, struct batch *batch)
{
    struct job *jobs[BATCH_MAX_JOBS];
    int vacancies = BATCH_MAX_JOBS, count = 0;
    struct ticket *ticket;
    TAILQ_FOREACH (ticket, &executor->queue, link)
        vacancies -= batch_of(&ticket->job) == batch && ticket->job.sequence;
    TAILQ_FOREACH (ticket, &executor->queue, link) {
        struct job *job = &ticket->job;
        if (count < BATCH_MAX_JOBS && batch_of(job) == batch && (job->sequence || vacancies-- > 0))
            jobs[count++] = job;
    }
    batch_fill(batch, jobs, count);
}

static void resize_next(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    struct runner *runner = TAILQ_FIRST(&executor->resizes);
    if (runner)
        TAILQ_REMOVE(&executor->resizes, runner, resize_link);
    pthread_mutex_unlock(&executor->lock);
    if (!runner)
        return;
    engine_resize(runner->engine, runner->room);
    runner->resizing = false;
    uv_async_send(executor->wake);
}

static void *run(void *argument)
{
    struct executor *executor = argument;
    while (collect(executor)) {
        resize_next(executor);
        post_all(executor, NULL);
        struct batch *batch = longest_waiting(executor);
        if (!batch)
            continue;
        batch->last_turn = ++executor->turns;
        if (batch->count == 0)
            fill(executor, batch);
        batch_run(batch, uv_hrtime() + TURN_NS);
        post_all(executor, batch);
    }
    return NULL;
}

struct executor *executor_start(uv_async_t *wake)
{
    AUTO_FREE struct executor *executor = xcalloc(1, sizeof *executor);
    *executor =
        (struct executor){ .wake = wake, .lock = PTHREAD_MUTEX_INITIALIZER, .arrival = PTHREAD_COND_INITIALIZER };
    TAILQ_INIT(&executor->queue);
    TAILQ_INIT(&executor->inbox);
    TAILQ_INIT(&executor->news);
    TAILQ_INIT(&executor->resizes);
    return pthread_create(&executor->thread, NULL, run, executor) == 0 ? TAKE(executor) : NULL;
}

void executor_stop(struct executor *executor)
{
    pthread_mutex_lock(&executor->lock);
    executor->stopping = true;
    pthread_mutex_unlock(&executor->lock);
    pthread_cond_signal(&executor->arrival);
    pthread_join(executor->thread, NULL);
    free(executor);
}

void executor_submit(struct executor *executor, struct ticket *ticket)
{
    pthread_mutex_lock(&executor->lock);
    TAILQ_INSERT_TAIL(&executor->inbox, ticket, link);
    pthread_mutex_unlock(&executor->lock);
    pthread_cond_signal(&executor->arrival);
}

void executor_resize(struct executor *executor, struct runner *runner, uint64_t room)
{
    runner->room = room;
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
        *ret = (struct news){ ticket, ticket->growth, calls_before, ticket->fed, ticket->standing };
        ticket->growth = (struct message){ 0 };
        ticket->has_news = false;
    }
    pthread_mutex_unlock(&executor->lock);
    return ticket != NULL;
}
