/* residency.h: which models are in memory. It opens, loads and frees them on workers, and makes room by unloading whole
 * idle ones, least recently used first. For the loop thread. */
#pragma once

#include "sched/runner.h"
#include "store/store.h"

enum { MAX_RESIDENTS = 64, DEFAULT_KEEP_ALIVE = 1800 };

enum chore { CHORE_NONE, CHORE_OPEN, CHORE_UNPACK, CHORE_LOAD, CHORE_FREE };

struct resident {
    TAILQ_ENTRY(resident) link;
    struct residency *residency;
    struct located located;
    enum quantize quantize;
    struct account account;

    /* Each appears when its chore is done, and stays valid until the end. Unpacking gives another profile. */
    struct profile *profile;
    uint64_t stamp; /* of a local model's files when they were opened */
    uint64_t bytes_per_token;
    struct runner runner;

    int users;          /* requests that are using it or waiting for it */
    bool wants_weights; /* one of them is waiting for those */
    bool pinned;
    double keep_alive;
    uint64_t idle_since; /* by uv_now() */
    bool retired;        /* it takes no new users, and goes with the last */
    struct err fault;    /* why it could not be opened or loaded */

    /* What a worker is doing for it, and the result. */
    enum chore chore;
    uv_work_t work;
    struct unpacking unpacking;
    struct load_watch watch;
    struct profile *opened;
    struct engine *loaded;
    struct err failure;
};

struct residency {
    uv_loop_t *loop;
    uv_async_t *changed; /* signalled when a chore ends */
    struct ledger ledger;
    uint64_t freed;                            /* counts the models that have gone */
    TAILQ_HEAD(residents, resident) residents; /* the most recently used first */
};

/* The one that takes requests for this key and mode, or NULL. A mode of -1 is any, and best a loaded one. */
struct resident *residency_find(const struct residency *residency, const char *key, int quantize);
bool residency_is_busy(const struct residency *residency, const char *key);

/* Becomes a user of that one, or of a new one, which replaces any in another mode once it is sure to fit. Consumes
 * `located`. NULL if there are too many, and none is idle. */
struct resident *residency_join(struct residency *residency, struct located *located, int quantize, struct err *err);

/* Its mode, or none if that changes nothing. */
enum quantize resident_quantized(const struct resident *resident);

void resident_leave(struct resident *resident);

/* For something that found no memory: whether a model is on its way out, if need be because of this call. */
bool residency_make_room(struct residency *residency);

/* Starts whatever chores are due. Returns the milliseconds until it should be called again, or -1. */
int64_t residency_tend(struct residency *residency);

/* Milliseconds until an idle model is unloaded, or -1 if nothing is counting down. */
int64_t resident_time_left(const struct resident *resident);
