#include "store/progress.h"

#include <stdarg.h>
#include <stdio.h>

static void post(struct progress *progress, struct json_object *delta)
{
    uv_mutex_lock(&progress->lock);
    if (!progress->deltas)
        progress->deltas = json_object_new_array();
    json_object_array_add(progress->deltas, delta);
    uv_mutex_unlock(&progress->lock);
    uv_async_send(&progress->wake);
}

struct json_object *progress_take_deltas(struct progress *progress)
{
    uv_mutex_lock(&progress->lock);
    struct json_object *deltas = TAKE(progress->deltas);
    uv_mutex_unlock(&progress->lock);
    return deltas;
}

static void post_progress(struct progress *progress, const char *file, uint64_t done, uint64_t total)
{
    struct json_object *delta = json_object_new_object();
    json_set_text(delta, "file", file);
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
    char text[2048];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    struct json_object *delta = json_object_new_object();
    json_set_text(delta, "notice", text);
    post(progress, delta);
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
