/* Processors differ in the read pattern that is fastest: how many sequential runs at once, and how much prefetching. So
 * each pattern gets a short trial, and the best one is then timed properly. */
#include "client/cmd/bandwidth.h"

#include "client/term/console.h"
#include "client/term/interrupt.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { LINE = 64, PAGE = 4096, MAX_BYTES = 1 << 30, TRIALS = 2, PASSES = 5 };

struct pattern {
    size_t runs;  /* sequential runs that a thread reads together; 0 fills the memory instead */
    size_t ahead; /* bytes to prefetch */
};

struct benchmark {
    char *memory;
    size_t share; /* bytes for each thread */
    int threads;
    struct pattern pattern;
    atomic_bool go;
};

struct reader {
    struct benchmark *benchmark;
    pthread_t thread;
    char *memory;
    size_t bytes_read;
};

/* Memory moves in whole lines, so a load from each is enough, and no vector instructions are needed. */
__attribute__((no_sanitize("address", "undefined"))) static size_t walk(const char *memory, size_t size,
                                                                        struct pattern pattern)
{
    size_t run =
        (size / pattern.runs / PAGE - 2) * PAGE + 7 * LINE; /* staggered, or all runs would contend for one cache set */
    for (size_t offset = 0; offset < run; offset += LINE) {
        for (const char *at = memory + offset; at < memory + run * pattern.runs; at += run) {
            if (pattern.ahead)
                __builtin_prefetch(at + pattern.ahead);
            (void)*(const volatile char *)at;
        }
    }
    return run * pattern.runs;
}

static void *work(void *context)
{
    struct reader *reader = context;
    const struct benchmark *benchmark = reader->benchmark;
    while (!benchmark->go)
        sched_yield();
    if (benchmark->pattern.runs)
        reader->bytes_read = walk(reader->memory, benchmark->share, benchmark->pattern);
    else /* pages that were never written are all one page of zeros, which stays in the cache */
        memset(reader->memory, 1, benchmark->share);
    return NULL;
}

static int pass(struct benchmark *benchmark, struct pattern pattern, double *rate)
{
    struct reader *readers = xcalloc((size_t)benchmark->threads, sizeof *readers);
    benchmark->pattern = pattern;
    benchmark->go = false;
    int started = 0, error = 0;
    while (started < benchmark->threads && !error) {
        struct reader *reader = &readers[started];
        *reader = (struct reader){ benchmark, .memory = benchmark->memory + benchmark->share * started };
        error = pthread_create(&reader->thread, NULL, work, reader);
        started += !error;
    }

    double since = seconds_now(), bytes = 0;
    benchmark->go = true;
    for (int i = 0; i < started; i++) {
        pthread_join(readers[i].thread, NULL);
        bytes += (double)readers[i].bytes_read;
    }
    *rate = bytes / (seconds_now() - since);
    free(readers);
    if (error)
        return failure("cannot start %d threads: %s", benchmark->threads, strerror(error));
    return interrupted() ? STATUS_INTERRUPTED : 0;
}

static int measure(struct benchmark *benchmark, double *ret)
{
    static const struct pattern patterns[] = { { 1, 0 },    { 1, 4096 }, { 2, 1024 }, { 4, 0 },   { 4, 1024 },
                                               { 4, 4096 }, { 8, 0 },    { 8, 1024 }, { 8, 4096 } };
    double rates[PASSES] = { 0 }, rate, best_rate = 0;
    struct pattern best = patterns[0];
    int status = pass(benchmark, (struct pattern){ 0 }, &rate);
    for (size_t i = 0; i < TRIALS * COUNT(patterns) && !status; i++) {
        status = pass(benchmark, patterns[i % COUNT(patterns)], &rate);
        if (rate > best_rate) {
            best_rate = rate;
            best = patterns[i % COUNT(patterns)];
        }
    }
    for (int i = 0; i < PASSES && !status; i++)
        status = pass(benchmark, best, &rates[i]);
    if (!status)
        *ret = median(rates, PASSES);
    return status;
}

int bandwidth_measure(int threads, double *ret)
{
    /* Far more than any cache, without crowding the model out of a small machine. */
    size_t size = MIN(MAX_BYTES, (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 8);
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return failure("cannot get %zu MiB to measure the memory with: %s", size >> 20, strerror(errno));
    madvise(memory, size, MADV_HUGEPAGE); /* huge pages, as the weights have; otherwise TLB misses would be measured */
    struct benchmark benchmark = { memory, size / (size_t)threads / PAGE * PAGE, threads };
    int status = measure(&benchmark, ret);
    munmap(memory, size);
    return status;
}

static int ascending(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
