/* disk_thread.h: a thread that runs the file operations of the prompt cache in turn, so that the executor never waits
 * for the disk. Except for starting and stopping, the calls are for the executor's thread. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

struct disk_thread;

/* Set the two functions and zero the rest. It may be submitted again once it is no longer busy. */
struct disk_work {
    void (*run)(struct disk_work *work);
    void (*free)(struct disk_work *work);

    /* These are guarded by the thread's lock. */
    STAILQ_ENTRY(disk_work) link;
    bool busy, released;
};

struct disk_thread *disk_thread_start(void); /* NULL if the system refuses a thread */

/* Runs what has been submitted, and then joins the thread and frees it. */
void disk_thread_stop(struct disk_thread *thread);

void disk_thread_submit(struct disk_thread *thread, struct disk_work *work);
bool disk_thread_is_busy(struct disk_thread *thread, const struct disk_work *work);

/* Frees the work, now or else when it has run. */
void disk_thread_release(struct disk_thread *thread, struct disk_work *work);

/* Whether released work is piling up, as it does when the disk hangs. */
bool disk_thread_is_behind(struct disk_thread *thread);

/* Waits until some work has run, but only for a few milliseconds. */
void disk_thread_await(struct disk_thread *thread);
