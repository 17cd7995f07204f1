/* executor.h: the thread that gives a device its work. Batches take short turns. Jobs go in and news of
 * them comes out, and those two lists are all that it shares with the loop. */
#pragma once

#include "sched/job.h"

#include <uv.h>

enum standing {
    STANDING_RUNNING,
    STANDING_STARVED, /* handed back for want of memory. Submit it again, if only cancelled, to end it */
    STANDING_ENDED,   /* the executor has let go of the ticket and its request */
};

/* A job's place in those lists. Fill in the job, and zero the rest. */
struct ticket {
    struct job job;
    TAILQ_ENTRY(ticket) link;

    /* Under the executor's lock. */
    TAILQ_ENTRY(ticket) news_link;
    bool has_news;
    enum standing standing;
    struct message growth;
    struct message_mark posted;
    int fed;
};

/* All that has happened to a job since its last news. */
struct news {
    struct ticket *ticket;
    struct message growth; /* more of the reply; the caller's to free */
    size_t calls_before;   /* in earlier news */
    int fed;               /* tokens through the model so far */
    enum standing standing;
};

struct executor;

/* Signals `wake` whenever there is news. NULL if the thread cannot be started. */
struct executor *executor_start(uv_async_t *wake);

/* Once every job has ended. */
void executor_stop(struct executor *executor);

void executor_submit(struct executor *executor, struct ticket *ticket);

/* False when there is no more. */
bool executor_next_news(struct executor *executor, struct news *ret);

/* Has the room for a loaded model's experts changed, between two turns. It wakes the loop when that is done. */
void executor_resize(struct executor *executor, struct runner *runner, uint64_t room);
