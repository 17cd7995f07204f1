#include "tests/gpu/rig.h"

#include "kernels/cuda/cuda.h"

#include <fnmatch.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

bool rig_wants(const struct rig *rig, const char *name)
{
    for (char **pattern = rig->patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, FNM_LEADING_DIR) == 0)
            return true;
    return !rig->patterns[0];
}

bool case_begin(struct rig *rig, const char *format, ...)
{
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    if (!rig_wants(rig, name) || rig->matched++ % rig->shards != rig->shard)
        return false;
    if (rig->listing) {
        puts(name);
        return false;
    }

    printf("%-64s ", name);
    fflush(stdout); /* so that a crash has a name */
    rig->bench.seed = rig->seed;
    for (const char *letter = name; *letter; letter++)
        rig->bench.seed = random_next(&rig->bench.seed) + (unsigned char)*letter;
    rig->nan_expected = false;
    rig->failure[0] = '\0';
    rig->began = seconds_now();
    return true;
}

void case_fail(struct rig *rig, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!rig->failure[0])
        vsnprintf(rig->failure, sizeof rig->failure, format, arguments);
    va_end(arguments);
}

void rig_abort(const struct rig *rig, const char *reason)
{
    printf("FAILED, and the rest are not run: %s\n%d passed, %d failed\n", reason, rig->passed, rig->failed + 1);
    exit(EXIT_FAILURE);
}

/* A fault is sticky, so the cases after it need a new context. */
static void recover(struct rig *rig)
{
    struct backend_error error;
    rig->backends[SUBJECT]->stop(rig->backends[SUBJECT]);
    if (!rig->backends[SUBJECT]->start(rig->backends[SUBJECT], &error))
        rig_abort(rig, error.text);
}

void case_end(struct rig *rig)
{
    struct backend *subject = rig->backends[SUBJECT];
    const char *fault = NULL;
    if (rig_has_gpu(rig)) {
        subject->finish(subject);
        fault = subject->fault(subject);
    }
    bool failed = fault || rig->failure[0];
    if (failed)
        printf("FAILED: %s\n", fault ? fault : rig->failure);
    else
        printf("ok %6.2f s\n", seconds_now() - rig->began);
    rig->failed += failed;
    rig->passed += !failed;

    while (rig->allocation_count) {
        struct allocation last = rig->allocations[--rig->allocation_count];
        rig->backends[last.side]->release(rig->backends[last.side], last.memory, last.size);
    }
    clear(&rig->bench);
    if (fault)
        recover(rig);
}

static struct devmem *allocate_on(struct rig *rig, enum side side, size_t size)
{
    struct devmem *memory = rig->backends[side]->allocate(rig->backends[side], size);
    if (!memory || rig->allocation_count == COUNT(rig->allocations))
        rig_abort(rig, (rig_has_gpu(rig) ? rig->backends[SUBJECT]->fault(rig->backends[SUBJECT]) : NULL) ?: "no room");
    rig->allocations[rig->allocation_count++] = (struct allocation){ side, memory, size };
    return memory;
}

static struct buffer_pair allocate(struct rig *rig, size_t size, bool skewed)
{
    struct buffer_pair pair = { .size = size + (skewed ? sizeof(float) : 0) };
    for (int side = 0; side < SIDES; side++)
        pair.on[side] = allocate_on(rig, side, pair.size);
    return pair_tail(pair, size);
}

static void erase(struct rig *rig, enum side side, struct devmem *memory, size_t size)
{
    size_t kept = rig->bench.buffer_count;
    rig->backends[side]->upload(rig->backends[side], memory, buffer(&rig->bench, size, 1), size);
    clear_after(&rig->bench, kept);
}

void pair_erase(struct rig *rig, struct buffer_pair pair)
{
    for (int side = 0; side < SIDES; side++)
        erase(rig, side, pair.on[side], pair.size);
}

struct buffer_pair pair_blank(struct rig *rig, size_t size, bool skewed)
{
    struct buffer_pair pair = allocate(rig, size, skewed);
    pair_erase(rig, pair);
    return pair;
}

struct buffer_pair pair_opaque(struct rig *rig, const size_t sizes[SIDES])
{
    struct buffer_pair pair = { 0 };
    for (int side = 0; side < SIDES; side++) {
        pair.on[side] = allocate_on(rig, side, sizes[side]);
        erase(rig, side, pair.on[side], sizes[side]);
    }
    return pair;
}

struct buffer_pair pair_of(struct rig *rig, const void *data, size_t size, bool skewed)
{
    struct buffer_pair pair = allocate(rig, size, skewed);
    pair_upload(rig, pair, data);
    return pair;
}

struct buffer_pair pair_random(struct rig *rig, size_t floats)
{
    return pair_of(rig, random_floats(&rig->bench, floats), floats * sizeof(float), false);
}

struct buffer_pair pair_of_weights(struct rig *rig, const void *weights, size_t size)
{
    struct buffer_pair pair = allocate(rig, size, false);
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->upload_weights(rig->backends[side], pair.on[side], weights, size);
    return pair;
}

struct buffer_pair pair_tail(struct buffer_pair pair, size_t size)
{
    for (int side = 0; side < SIDES; side++)
        pair.on[side] = devmem_at(pair.on[side], pair.size - size);
    pair.size = size;
    return pair;
}

void pair_upload(struct rig *rig, struct buffer_pair pair, const void *data)
{
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->upload(rig->backends[side], pair.on[side], data, pair.size);
}

void *pair_download(struct rig *rig, struct buffer_pair pair, enum side side)
{
    void *data = buffer(&rig->bench, pair.size, 1);
    rig->backends[side]->download(rig->backends[side], data, pair.on[side], pair.size);
    return data;
}

void expect_near(struct rig *rig, const char *what, size_t row, size_t column, double got, double wanted,
                 double tolerance)
{
    if (rig->nan_expected && isnan(wanted) && isnan(got))
        return;
    if (!(fabs(got - wanted) <= tolerance)) /* so that NaN fails */
        case_fail(rig, "%s[%zu][%zu] is %.9g, not %.9g within %.3g", what, row, column, got, wanted, tolerance);
}

void expect_pairs(struct rig *rig, const char *what, struct buffer_pair pair, size_t width, const float *tolerances)
{
    size_t kept = rig->bench.buffer_count;
    const float *got = pair_download(rig, pair, SUBJECT), *wanted = pair_download(rig, pair, REFERENCE);
    for (size_t i = 0; i < pair.size / sizeof(float); i++)
        expect_near(rig, what, i / width, i % width, got[i], wanted[i], tolerances ? tolerances[i] : 0);
    clear_after(&rig->bench, kept);
}
