#include "sched/executor.h"

#include "sched/batch.h"

#include <pthread.h>

TAILQ_HEAD(tickets, ticket);

struct executor {
    pthread_t thread;
    uv_async_t *wake;
    struct tickets queue; /* the thread's own: by priority, then by age */
    uint64_t turns;

    pthread_mutex_t lock;
    pthread_cond_t arrival;
    struct tickets inbox, news;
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
    while (TAILQ_EMPTY(&executor->inbox) && TAILQ_EMPTY(&executor->queue) && !executor->stopping)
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
    bool ended = job->finished || job->cancelled;
    if (ended) {
        TAILQ_REMOVE(&executor->queue, ticket, link);
        job_end(job);
    }
    struct str text = job_text(job);

    pthread_mutex_lock(&executor->lock);
    buf_add(&ticket->text, (struct str){ text.at + ticket->text_posted, text.size - ticket->text_posted });
    ticket->text_posted = text.size;
    ticket->fed = fed;
    ticket->ended = ended;
    if (!ticket->has_news)
        TAILQ_INSERT_TAIL(&executor->news, ticket, news_link);
    ticket->has_news = true;
    pthread_mutex_unlock(&executor->lock);
    uv_async_send(executor->wake);
}

static void drop_cancelled(struct executor *executor)
{
    for (struct ticket *ticket = TAILQ_FIRST(&executor->queue), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->job.cancelled)
            post(executor, ticket);
    }
}

static struct runner *longest_waiting(const struct executor *executor)
{
    struct runner *runner = NULL;
    const struct ticket *ticket;
    TAILQ_FOREACH (ticket, &executor->queue, link)
        if (!runner || ticket->job.runner->last_turn < runner->last_turn)
            runner = ticket->job.runner;
    return runner;
}

/* A model's jobs that have started, and as many more as may, in the queue's order. */
static int choose_jobs(struct executor *executor, const struct runner *runner, struct job **jobs)
{
    int vacancies = BATCH_MAX_JOBS, count = 0;
    struct ticket *ticket;
    TAILQ_FOREACH (ticket, &executor->queue, link)
        vacancies -= ticket->job.runner == runner && ticket->job.sequence;
    TAILQ_FOREACH (ticket, &executor->queue, link)
        if (ticket->job.runner == runner && (ticket->job.sequence || vacancies-- > 0))
            jobs[count++] = &ticket->job;
    return count;
}

static void *run(void *argument)
{
    struct executor *executor = argument;
    while (collect(executor)) {
        drop_cancelled(executor);
        struct runner *runner = longest_waiting(executor);
        if (!runner)
            continue;
        runner->last_turn = ++executor->turns;
        struct job *jobs[BATCH_MAX_JOBS];
        int count = choose_jobs(executor, runner, jobs);
        batch_step(runner, jobs, count);
        for (int i = 0; i < count; i++)
            post(executor, CONTAINER_OF(jobs[i], struct ticket, job));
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

bool executor_next_news(struct executor *executor, struct news *ret)
{
    pthread_mutex_lock(&executor->lock);
    struct ticket *ticket = TAILQ_FIRST(&executor->news);
    if (ticket) {
        TAILQ_REMOVE(&executor->news, ticket, news_link);
        *ret = (struct news){ ticket, ticket->text, ticket->fed, ticket->ended };
        ticket->text = (struct buf){ 0 };
        ticket->has_news = false;
    }
    pthread_mutex_unlock(&executor->lock);
    return ticket != NULL;
}
