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

static bool is_wanted(const struct rig *rig, const char *name)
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
    if (!is_wanted(rig, name) || rig->matched++ % rig->shards != rig->shard)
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
    rig->nan_is_due = false;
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

void rig_give_up(const struct rig *rig, const char *reason)
{
    printf("FAILED, and the rest are not run: %s\n%d passed, %d failed\n", reason, rig->passed, rig->failed + 1);
    exit(EXIT_FAILURE);
}

/* A fault is sticky, so the cases after it need a new context. */
static void recover(struct rig *rig)
{
    struct cuda_excuse excuse;
    cuda_stop(rig->backends[SUBJECT]);
    if (!cuda_start(rig->backends[SUBJECT], &excuse))
        rig_give_up(rig, excuse.text);
}

void case_end(struct rig *rig)
{
    struct backend *subject = rig->backends[SUBJECT];
    const char *fault = NULL;
    if (rig_has_card(rig)) {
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
        rig_give_up(rig,
                    (rig_has_card(rig) ? rig->backends[SUBJECT]->fault(rig->backends[SUBJECT]) : NULL) ?: "no room");
    rig->allocations[rig->allocation_count++] = (struct allocation){ side, memory, size };
    return memory;
}

static struct twin allocate(struct rig *rig, size_t size, bool skewed)
{
    struct twin twin = { .size = size + (skewed ? sizeof(float) : 0) };
    for (int side = 0; side < SIDES; side++)
        twin.on[side] = allocate_on(rig, side, twin.size);
    return twin_tail(twin, size);
}

static void erase(struct rig *rig, enum side side, struct devmem *memory, size_t size)
{
    size_t kept = rig->bench.buffer_count;
    rig->backends[side]->upload(rig->backends[side], memory, buffer(&rig->bench, size, 1), size);
    clear_after(&rig->bench, kept);
}

void twin_erase(struct rig *rig, struct twin twin)
{
    for (int side = 0; side < SIDES; side++)
        erase(rig, side, twin.on[side], twin.size);
}

struct twin twin_blank(struct rig *rig, size_t size, bool skewed)
{
    struct twin twin = allocate(rig, size, skewed);
    twin_erase(rig, twin);
    return twin;
}

struct twin twin_opaque(struct rig *rig, const size_t sizes[SIDES])
{
    struct twin twin = { 0 };
    for (int side = 0; side < SIDES; side++) {
        twin.on[side] = allocate_on(rig, side, sizes[side]);
        erase(rig, side, twin.on[side], sizes[side]);
    }
    return twin;
}

struct twin twin_of(struct rig *rig, const void *data, size_t size, bool skewed)
{
    struct twin twin = allocate(rig, size, skewed);
    twin_upload(rig, twin, data);
    return twin;
}

struct twin twin_random(struct rig *rig, size_t floats)
{
    return twin_of(rig, random_floats(&rig->bench, floats), floats * sizeof(float), false);
}

struct twin twin_delivered(struct rig *rig, const void *weights, size_t size)
{
    struct twin twin = allocate(rig, size, false);
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->deliver(rig->backends[side], twin.on[side], weights, size);
    return twin;
}

struct twin twin_tail(struct twin twin, size_t size)
{
    for (int side = 0; side < SIDES; side++)
        twin.on[side] = devmem_at(twin.on[side], twin.size - size);
    twin.size = size;
    return twin;
}

void twin_upload(struct rig *rig, struct twin twin, const void *data)
{
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->upload(rig->backends[side], twin.on[side], data, twin.size);
}

void *twin_download(struct rig *rig, struct twin twin, enum side side)
{
    void *data = buffer(&rig->bench, twin.size, 1);
    rig->backends[side]->download(rig->backends[side], data, twin.on[side], twin.size);
    return data;
}

void expect_near(struct rig *rig, const char *what, size_t row, size_t column, double got, double wanted, double slack)
{
    if (rig->nan_is_due && isnan(wanted) && isnan(got))
        return;
    if (!(fabs(got - wanted) <= slack)) /* so that NaN fails */
        case_fail(rig, "%s[%zu][%zu] is %.9g, not %.9g within %.3g", what, row, column, got, wanted, slack);
}

void expect_twins(struct rig *rig, const char *what, struct twin twin, size_t width, const float *slacks)
{
    size_t kept = rig->bench.buffer_count;
    const float *got = twin_download(rig, twin, SUBJECT), *wanted = twin_download(rig, twin, REFERENCE);
    for (size_t i = 0; i < twin.size / sizeof(float); i++)
        expect_near(rig, what, i / width, i % width, got[i], wanted[i], slacks ? slacks[i] : 0);
    clear_after(&rig->bench, kept);
}
