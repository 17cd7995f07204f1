/* Processors differ in how they like to be read: in how many runs at once, and with how much prefetching. So each way
 * gets a trial, and the best one is then timed properly. */
#include "client/cmd/bandwidth.h"

#include "client/term/console.h"
#include "client/term/interrupt.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { LINE = 64, PAGE = 4096, MOST_BYTES = 1 << 30, TRIALS = 2, PASSES = 5 };

struct way {
    size_t runs;  /* that a thread walks in step; 0 fills the memory instead */
    size_t ahead; /* bytes to prefetch */
};

struct crew {
    char *memory;
    size_t share; /* bytes for each thread */
    int threads;
    struct way way;
    atomic_bool go;
};

struct reader {
    struct crew *crew;
    pthread_t thread;
    char *memory;
    size_t bytes_read;
};

/* Memory moves in whole lines, so a load from each is enough, and no vector instructions are needed. */
__attribute__((no_sanitize("address", "undefined"))) static size_t walk(const char *memory, size_t size, struct way way)
{
    size_t run = (size / way.runs / PAGE - 2) * PAGE + 7 * LINE; /* askew, or all would contend for one cache set */
    for (size_t offset = 0; offset < run; offset += LINE) {
        for (const char *at = memory + offset; at < memory + run * way.runs; at += run) {
            if (way.ahead)
                __builtin_prefetch(at + way.ahead);
            (void)*(const volatile char *)at;
        }
    }
    return run * way.runs;
}

static void *work(void *context)
{
    struct reader *reader = context;
    const struct crew *crew = reader->crew;
    while (!crew->go)
        sched_yield();
    if (crew->way.runs)
        reader->bytes_read = walk(reader->memory, crew->share, crew->way);
    else /* pages that were never written are all one page of zeros, which stays in the cache */
        memset(reader->memory, 1, crew->share);
    return NULL;
}

static int pass(struct crew *crew, struct way way, double *rate)
{
    struct reader *readers = allocated(calloc((size_t)crew->threads, sizeof *readers));
    crew->way = way;
    crew->go = false;
    int started = 0, error = 0;
    while (started < crew->threads && !error) {
        struct reader *reader = &readers[started];
        *reader = (struct reader){ crew, .memory = crew->memory + crew->share * started };
        error = pthread_create(&reader->thread, NULL, work, reader);
        started += !error;
    }

    double since = seconds_now(), bytes = 0;
    crew->go = true;
    for (int i = 0; i < started; i++) {
        pthread_join(readers[i].thread, NULL);
        bytes += (double)readers[i].bytes_read;
    }
    *rate = bytes / (seconds_now() - since);
    free(readers);
    if (error)
        return failure("cannot start %d threads: %s", crew->threads, strerror(error));
    return interrupted() ? STATUS_INTERRUPTED : 0;
}

static int measure(struct crew *crew, double *ret)
{
    static const struct way ways[] = { { 1, 0 },    { 1, 4096 }, { 2, 1024 }, { 4, 0 },   { 4, 1024 },
                                       { 4, 4096 }, { 8, 0 },    { 8, 1024 }, { 8, 4096 } };
    double rates[PASSES] = { 0 }, rate, best_rate = 0;
    struct way best = ways[0];
    int status = pass(crew, (struct way){ 0 }, &rate);
    for (size_t i = 0; i < TRIALS * COUNT(ways) && !status; i++) {
        status = pass(crew, ways[i % COUNT(ways)], &rate);
        if (rate > best_rate) {
            best_rate = rate;
            best = ways[i % COUNT(ways)];
        }
    }
    for (int i = 0; i < PASSES && !status; i++)
        status = pass(crew, best, &rates[i]);
    if (!status)
        *ret = median(rates, PASSES);
    return status;
}

int bandwidth_measure(int threads, double *ret)
{
    /* Far more than any cache, without crowding the model out of a small machine. */
    size_t size = MIN(MOST_BYTES, (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 8);
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return failure("cannot get %zu MiB to measure the memory with: %s", size >> 20, strerror(errno));
    madvise(memory, size, MADV_HUGEPAGE); /* as the weights have, or misses of the TLB would be measured */
    struct crew crew = { memory, size / (size_t)threads / PAGE * PAGE, threads };
    int status = measure(&crew, ret);
    munmap(memory, size);
    return status;
}
