/* rig.h: a backend under test (the subject) beside the CPU's reference, and the cases that are run on both.
 *
 * A case gives each side the same operation on its own copy of the data, and compares what it downloads. Memory is of
 * the exact size, so that the emulator and the sanitizers see an overrun, and starts as NaN. */
#pragma once

#include "tests/unit/specimens.h"

enum side { REFERENCE, SUBJECT, SIDES };

/* The same buffer in the memory of each side. */
struct buffer_pair {
    struct devmem *on[SIDES];
    size_t size;
};

struct allocation {
    enum side side;
    struct devmem *memory;
    size_t size;
};

struct rig {
    struct bench bench; /* the host's buffers, and the seed */
    struct backend *backends[SIDES];

    char **patterns; /* the cases to run, ending in NULL; if it is empty, all are run */
    int shard, shards;
    uint64_t seed;
    bool listing; /* names are printed, and nothing is run */
    int matched, passed, failed;

    /* The state of the current case. */
    struct allocation allocations[4096];
    size_t allocation_count;
    bool nan_expected; /* where the reference has NaN, the subject must too; otherwise any NaN fails */
    double began;      /* in seconds */
    char failure[256]; /* the case's first failure */
};

double seconds_now(void);

/* Whether the subject is a GPU, rather than one of the CPU's instruction sets. */
static inline bool rig_has_gpu(const struct rig *rig)
{
    return rig->backends[SUBJECT]->submit != NULL;
}

/* Whether the command line names this case or target, or names none. */
bool rig_wants(const struct rig *rig, const char *name);

/* Returns whether the case of this name is to be run; if so, case_end() must follow. The name and the rig's seed
 * determine its data. */
bool case_begin(struct rig *rig, const char *format, ...) PRINTF(2, 3);
void case_fail(struct rig *rig, const char *format, ...) PRINTF(2, 3);
void case_end(struct rig *rig);

/* Ends the program, when no more cases can be run. */
_Noreturn void rig_abort(const struct rig *rig, const char *reason);

/* These last until the case ends. A skewed one is aligned to 4 bytes and no more. */
struct buffer_pair pair_blank(struct rig *rig, size_t size, bool skewed);
struct buffer_pair pair_of(struct rig *rig, const void *data, size_t size, bool skewed);
struct buffer_pair pair_random(struct rig *rig, size_t floats);
struct buffer_pair pair_of_weights(struct rig *rig, const void *weights, size_t size);

/* For a page or a state, whose size and layout are each side's own. */
struct buffer_pair pair_opaque(struct rig *rig, const size_t sizes[SIDES]);

/* The last `size` bytes of a pair. */
struct buffer_pair pair_tail(struct buffer_pair pair, size_t size);

void pair_upload(struct rig *rig, struct buffer_pair pair, const void *data);
void pair_erase(struct rig *rig, struct buffer_pair pair); /* fills it with NaN */
void *pair_download(struct rig *rig, struct buffer_pair pair, enum side side);

void expect_near(struct rig *rig, const char *what, size_t row, size_t column, double got, double wanted,
                 double tolerance);

/* Compares the subject's floats, in rows of `width`, with the reference's. With no tolerances they must be equal. */
void expect_pairs(struct rig *rig, const char *what, struct buffer_pair pair, size_t width, const float *tolerances);
