#include "executor/disk_thread.h"

#include "proto/util/mem.h"

#include <uv.h>

enum { MAX_RELEASED = 4, AWAIT_NS = 2000000 };

struct disk_thread {
    uv_thread_t thread;
    uv_mutex_t lock;
    uv_cond_t changed;
    STAILQ_HEAD(, disk_work) queue; /* the first is running */
    int released;                   /* of those in the queue */
    bool stopping;
};

static void run(void *argument)
{
    struct disk_thread *thread = argument;
    uv_mutex_lock(&thread->lock);
    for (struct disk_work *work; (work = STAILQ_FIRST(&thread->queue)) || !thread->stopping;) {
        if (!work) {
            uv_cond_wait(&thread->changed, &thread->lock);
            continue;
        }
        uv_mutex_unlock(&thread->lock);
        work->run(work);
        uv_mutex_lock(&thread->lock);
        STAILQ_REMOVE_HEAD(&thread->queue, link);
        work->busy = false;
        thread->released -= work->released;
        if (work->released)
            work->free(work);
        uv_cond_broadcast(&thread->changed);
    }
    uv_mutex_unlock(&thread->lock);
}

struct disk_thread *disk_thread_start(void)
{
    AUTO_FREE struct disk_thread *thread = xcalloc(1, sizeof *thread);
    STAILQ_INIT(&thread->queue);
    if (uv_mutex_init(&thread->lock) < 0 || uv_cond_init(&thread->changed) < 0)
        return NULL;
    return uv_thread_create(&thread->thread, run, thread) == 0 ? TAKE(thread) : NULL;
}

void disk_thread_stop(struct disk_thread *thread)
{
    uv_mutex_lock(&thread->lock);
    thread->stopping = true;
    uv_cond_broadcast(&thread->changed);
    uv_mutex_unlock(&thread->lock);
    uv_thread_join(&thread->thread);
    uv_cond_destroy(&thread->changed);
    uv_mutex_destroy(&thread->lock);
    free(thread);
}

void disk_thread_submit(struct disk_thread *thread, struct disk_work *work)
{
    uv_mutex_lock(&thread->lock);
    work->busy = true;
    STAILQ_INSERT_TAIL(&thread->queue, work, link);
    uv_cond_broadcast(&thread->changed);
    uv_mutex_unlock(&thread->lock);
}

bool disk_thread_is_busy(struct disk_thread *thread, const struct disk_work *work)
{
    uv_mutex_lock(&thread->lock);
    bool busy = work->busy;
    uv_mutex_unlock(&thread->lock);
    return busy;
}

void disk_thread_release(struct disk_thread *thread, struct disk_work *work)
{
    uv_mutex_lock(&thread->lock);
    bool busy = work->released = work->busy;
    thread->released += busy;
    uv_mutex_unlock(&thread->lock);
    if (!busy)
        work->free(work);
}

bool disk_thread_is_behind(struct disk_thread *thread)
{
    uv_mutex_lock(&thread->lock);
    bool behind = thread->released >= MAX_RELEASED;
    uv_mutex_unlock(&thread->lock);
    return behind;
}

void disk_thread_await(struct disk_thread *thread)
{
    uv_mutex_lock(&thread->lock);
    if (!STAILQ_EMPTY(&thread->queue))
        uv_cond_timedwait(&thread->changed, &thread->lock, AWAIT_NS);
    uv_mutex_unlock(&thread->lock);
}
