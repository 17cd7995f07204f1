#include "store/progress.h"

static void post(struct progress *progress, struct json_object *delta)
{
    uv_mutex_lock(&progress->lock);
    if (!progress->deltas)
        progress->deltas = json_object_new_array();
    json_object_array_add(progress->deltas, delta);
    uv_mutex_unlock(&progress->lock);
    uv_async_send(&progress->wake);
}

static void on_closed(uv_handle_t *wake)
{
    struct progress *progress = CONTAINER_OF(wake, struct progress, wake);
    uv_mutex_destroy(&progress->lock);
    progress->on_end(progress);
}

static void on_wake(uv_async_t *wake)
{
    struct progress *progress = CONTAINER_OF(wake, struct progress, wake);
    bool ended = atomic_load(&progress->ended); /* read first, so that no delta can be left behind */
    uv_mutex_lock(&progress->lock);
    AUTO(json_object) *deltas = TAKE(progress->deltas);
    uv_mutex_unlock(&progress->lock);
    for (size_t i = 0; i < json_length(deltas); i++)
        progress->caller.delta(progress->caller.context, json_object_get(json_item(deltas, i)));
    if (ended) {
        uv_thread_join(&progress->thread);
        uv_close((uv_handle_t *)wake, on_closed);
    }
}

static void run(void *context)
{
    struct progress *progress = context;
    progress->run(progress);
    atomic_store(&progress->ended, true);
    uv_async_send(&progress->wake);
}

int progress_start(struct progress *progress, uv_loop_t *loop, int *status, struct err *err)
{
    int code = uv_async_init(loop, &progress->wake, on_wake);
    if (code < 0)
        return err_errno(err, -code, "cannot start a thread");
    uv_mutex_init(&progress->lock);
    if ((code = uv_thread_create(&progress->thread, run, progress)) < 0) {
        *status = err_errno(err, -code, "cannot start a thread");
        uv_close((uv_handle_t *)&progress->wake, on_closed);
    }
    return 0;
}

static void post_progress(struct progress *progress, const char *file, uint64_t done, uint64_t total)
{
    struct json_object *delta = json_set_text(NULL, "file", file);
    json_set_integer(delta, "done_bytes", (int64_t)done);
    json_set_integer(delta, "total_bytes", (int64_t)total);
    post(progress, delta);
    progress->file = file;
    progress->done = done;
    progress->sent_ns = uv_hrtime();
}

bool progress_is_due(const struct progress *progress)
{
    return uv_hrtime() - progress->sent_ns >= PROGRESS_TICK_MS * UINT64_C(1000000);
}

void progress_update(struct progress *progress, const char *file, uint64_t done, uint64_t total)
{
    if (done < total && (file != progress->file || (done != progress->done && progress_is_due(progress))))
        post_progress(progress, file, done, total);
}

void progress_finished(struct progress *progress, const char *file, uint64_t total)
{
    post_progress(progress, file, total, total);
}

void progress_notice(struct progress *progress, const char *fmt, ...)
{
    if (progress->mutes_notices)
        return;
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *text = xvformat(fmt, args);
    va_end(args);
    post(progress, json_set_text(NULL, "notice", text));
}

int progress_check_cancel(struct progress *progress, struct err *err)
{
    return atomic_load(&progress->cancelled) ? err_set(err, ERR_CANCELLED, "the request was cancelled") : 0;
}

int progress_sleep(struct progress *progress, int64_t ms, struct err *err)
{
    for (; ms > 0 && !atomic_load(&progress->cancelled); ms -= PROGRESS_TICK_MS)
        uv_sleep((unsigned)MIN(ms, PROGRESS_TICK_MS));
    return progress_check_cancel(progress, err);
}

void progress_cancel(void *progress)
{
    atomic_store(&((struct progress *)progress)->cancelled, true);
}
