/* progress.h: runs a pull or a check on a thread, which sends deltas to the loop and can be cancelled from there. The
 * job has a thread of its own, since it can take hours and libuv has few workers. */
#pragma once

#include "store/store.h"

/* A job's thread never waits longer than this, so it stops this soon. It is also the gap between two deltas. */
enum { PROGRESS_TICK_MS = 100 };

struct progress {
    struct store_caller caller;
    void (*run)(struct progress *progress);    /* on the thread */
    void (*on_end)(struct progress *progress); /* on the loop, after the last delta. It may free the struct */

    atomic_bool cancelled, ended;
    uv_thread_t thread;
    uv_async_t wake;
    uv_mutex_t lock;
    struct json_object *deltas; /* under `lock` */

    bool mutes_notices; /* only the job's thread uses it */

    /* The last progress that was sent, which only the job's thread uses. */
    const char *file;
    uint64_t done, sent_ns;
};

/* Starts the thread, once the first three fields are set. `on_end` comes later, never at once. If the thread cannot be
 * started, `*status` is -1 and `err` is filled by then. If this function itself fails, `on_end` never comes. */
MUST_USE int progress_start(struct progress *progress, uv_loop_t *loop, int *status, struct err *err);

/* Whether it is time to send more progress. */
bool progress_is_due(const struct progress *progress);

/* Sends a file's first figures at once, and later ones when due. `file` must outlive the pull. Only progress_finished()
 * says that all is done, since bytes that have arrived may yet be refused. */
void progress_update(struct progress *progress, const char *file, uint64_t done, uint64_t total);
void progress_finished(struct progress *progress, const char *file, uint64_t total);
void progress_notice(struct progress *progress, const char *fmt, ...) PRINTF(2, 3);

/* Both fail as `cancelled` once the job has been cancelled. */
MUST_USE int progress_check_cancel(struct progress *progress, struct err *err);
MUST_USE int progress_sleep(struct progress *progress, int64_t ms, struct err *err);
