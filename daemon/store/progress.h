/* progress.h: all that passes between the loop and the thread of a pull or a check: deltas one way, and a wish to stop
 * the other. */
#pragma once

#include "base/json.h"

#include <stdatomic.h>
#include <uv.h>

/* No wait on a pull's thread is longer, so this is how soon it stops. It is also the gap between deltas. */
enum { PROGRESS_TICK_MS = 100 };

struct progress {
    atomic_bool cancelled;
    uv_async_t wake;
    uv_mutex_t lock;
    struct json_object *deltas; /* under `lock` */

    /* For the pull's thread alone: the last progress that it sent. */
    const char *file;
    uint64_t done, sent_ns;
};

/* For the loop: the deltas since the last call, as an array, or NULL. */
struct json_object *progress_take_deltas(struct progress *progress);

/* Whether it is time to send more progress. */
bool progress_is_due(const struct progress *progress);

/* Sends a file's first figures at once, and later ones when due. `file` must outlive the pull. Only progress_finished()
 * says that all is done, since bytes that have arrived may yet be refused. */
void progress_update(struct progress *progress, const char *file, uint64_t done, uint64_t total);
void progress_finished(struct progress *progress, const char *file, uint64_t total);
void progress_notice(struct progress *progress, const char *fmt, ...) PRINTF(2, 3);

/* Both fail as `cancelled` once that is wished. */
MUST_USE int progress_check_cancel(struct progress *progress, struct err *err);
MUST_USE int progress_sleep(struct progress *progress, int64_t ms, struct err *err);
