#include "executor/executor.h"

#include "executor/batch_queue.h"
#include "executor/disk_prefix.h"
#include "proto/util/mem.h"

#include <pthread.h>

struct executor {
    uv_thread_t thread;
    uv_async_t *wake;
    struct batch_queue queue;    /* used by the executor's thread alone */
    _Atomic uint64_t step_began; /* by uv_hrtime(), or 0 while it sleeps */

    pthread_mutex_t lock;
    pthread_cond_t arrival;
    struct jobs inbox;
    TAILQ_HEAD(, job_slot) output;
    TAILQ_HEAD(, runner) resizes;
    bool stopping;
};

static void pass_scores_on(const struct request_result *result, size_t *row, struct scores *scores)
{
    for (; *row < result->logprob_count; ++*row) {
        GROW(scores->at, scores->capacity, scores->count + 1 + result->top_count);
        scores->at[scores->count++] = (struct scored){ result->reply.ids[*row], result->logprobs[*row] };
        for (int i = 0; i < result->top_count; i++)
            scores->at[scores->count++] = result->top[*row * result->top_count + i];
    }
}

/* Posts a job's output for the loop, if there is any. A job that is no longer running leaves the queue. */
static void post(struct executor *executor, struct job *job)
{
    struct job_slot *slot = CONTAINER_OF(job, struct job_slot, job);
    if (job->cancelled && !job->batch)
        job_transition(job, ON_JOB_END);
    enum job_state state = job->batch ? JOB_RUNNING : job->state;
    if (state == JOB_ENDED && disk_prefix_is_waiting(job)) {
        job->ended_at = job->ended_at ?: uv_hrtime();
        state = JOB_RUNNING;
    }
    if (state == JOB_RUNNING && !job->advanced)
        return;
    job->advanced = false;
    int computed = job->sequence ? job->sequence->length : 0;
    if (state != JOB_RUNNING)
        batch_queue_remove(&executor->queue, job);
    if (state == JOB_PREEMPTED)
        job_release_sequence(job);
    if (state == JOB_ENDED)
        job_end(job);

    pthread_mutex_lock(&executor->lock);
    struct job_output *output = &slot->output;
    if (!output->slot) {
        *output = (struct job_output){ slot, .calls_before = slot->posted.calls };
        TAILQ_INSERT_TAIL(&executor->output, slot, output_link);
    }
    message_add_delta(&job->request->result.message, &slot->posted, &output->delta);
    if (job->request->on_scores)
        pass_scores_on(&job->request->result, &slot->rows_posted, &output->scores);
    output->computed = computed;
    output->encoded = job->encoded;
    output->state = state;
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
    struct batch_queue *queue = &executor->queue;
    pthread_mutex_lock(&executor->lock);
    for (struct job *job; (job = TAILQ_FIRST(&executor->inbox));) {
        TAILQ_REMOVE(&executor->inbox, job, link);
        batch_queue_add(queue, job);
    }
    struct runner *resized = TAILQ_FIRST(&executor->resizes);
    if (resized)
        TAILQ_REMOVE(&executor->resizes, resized, resize_link);
    pthread_mutex_unlock(&executor->lock);
    if (!resized && TAILQ_EMPTY(&queue->waiting) && TAILQ_EMPTY(&queue->started))
        return false;

    if (resized && runner_resize(resized)) {
        executor_resize(executor, resized, resized->resize);
    } else if (resized) {
        resized->resizing = false;
        uv_async_send(executor->wake);
    }
    post_all(executor, &queue->waiting);
    post_all(executor, &queue->started);
    batch_queue_run_slice(queue);
    post_all(executor, &queue->started);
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
    batch_queue_init(&executor->queue);
    TAILQ_INIT(&executor->inbox);
    TAILQ_INIT(&executor->output);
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
    batch_queue_done(&executor->queue);
    free(executor);
}

void executor_submit(struct executor *executor, struct job_slot *slot)
{
    pthread_mutex_lock(&executor->lock);
    TAILQ_INSERT_TAIL(&executor->inbox, &slot->job, link);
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

bool executor_next_output(struct executor *executor, struct job_output *ret)
{
    pthread_mutex_lock(&executor->lock);
    struct job_slot *slot = TAILQ_FIRST(&executor->output);
    if (slot) {
        TAILQ_REMOVE(&executor->output, slot, output_link);
        *ret = slot->output;
        slot->output.slot = NULL;
    }
    pthread_mutex_unlock(&executor->lock);
    return slot != NULL;
}
