#include "store/progress.h"

#include <stdarg.h>
#include <stdio.h>

static void post(struct watch *watch, struct json_object *delta)
{
    uv_mutex_lock(&watch->lock);
    if (!watch->deltas)
        watch->deltas = json_object_new_array();
    json_object_array_add(watch->deltas, delta);
    uv_mutex_unlock(&watch->lock);
    uv_async_send(&watch->wake);
}

struct json_object *watch_take(struct watch *watch)
{
    uv_mutex_lock(&watch->lock);
    struct json_object *deltas = TAKE(watch->deltas);
    uv_mutex_unlock(&watch->lock);
    return deltas;
}

static void post_progress(struct watch *watch, const char *file, uint64_t done, uint64_t total)
{
    struct json_object *delta = json_object_new_object();
    json_set_text(delta, "file", file);
    json_set_integer(delta, "done_bytes", (int64_t)done);
    json_set_integer(delta, "total_bytes", (int64_t)total);
    post(watch, delta);
    watch->file = file;
    watch->done = done;
    watch->sent_ns = uv_hrtime();
}

bool watch_is_due(const struct watch *watch)
{
    return uv_hrtime() - watch->sent_ns >= WATCH_TICK_MS * UINT64_C(1000000);
}

void watch_progress(struct watch *watch, const char *file, uint64_t done, uint64_t total)
{
    if (done < total && (file != watch->file || (done != watch->done && watch_is_due(watch))))
        post_progress(watch, file, done, total);
}

void watch_finished(struct watch *watch, const char *file, uint64_t total)
{
    post_progress(watch, file, total, total);
}

void watch_notice(struct watch *watch, const char *fmt, ...)
{
    char text[2048];
    va_list args;
    va_start(args, fmt);
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    struct json_object *delta = json_object_new_object();
    json_set_text(delta, "notice", text);
    post(watch, delta);
}

int watch_check(struct watch *watch, struct err *err)
{
    return atomic_load(&watch->cancelled) ? err_set(err, ERR_CANCELLED, "the request was cancelled") : 0;
}

int watch_sleep(struct watch *watch, int64_t ms, struct err *err)
{
    for (; ms > 0 && !atomic_load(&watch->cancelled); ms -= WATCH_TICK_MS)
        uv_sleep((unsigned)MIN(ms, WATCH_TICK_MS));
    return watch_check(watch, err);
}
