/* resident.h: a model that is in memory or on its way there, and the list of them. For the loop thread. */
#pragma once

#include "executor/executor.h"
#include "residency/gpu.h"
#include "store/store.h"

enum chore { CHORE_NONE, CHORE_OPEN, CHORE_UNPACK, CHORE_LOAD, CHORE_RESIZE, CHORE_EVICT, CHORE_FREE };

struct resident {
    TAILQ_ENTRY(resident) link;
    struct residency *residency;
    struct located located;
    enum quantize quantize;
    struct account weights; /* and working memory */
    struct account context; /* the tokenizer and the sequences, which outlast those */

    /* With a GPU those two are its, and the tokenizer is not among them. */
    struct account host;               /* that, and the stages that are on the CPU, with their sequences */
    struct offloaded_model *offloaded; /* from its first load there */
    size_t tokens_wanted;              /* the most, by the requests that are waiting for its weights */
    bool outgrown; /* by one of those: it takes no new holders, and is then loaded again with more on the CPU */
    int cpu_stages;

    /* Each appears when its chore is done, and stays valid until the end. Unpacking gives another profile. */
    struct model_info *info;
    uint64_t bytes_per_token;
    uint64_t tokenizer_bytes;   /* in `context` */
    struct mem_range mem_range; /* for `weights` */
    struct runner runner;

    int users;                /* requests that are using it or waiting for it */
    int holders;              /* those that its weights must stay for */
    bool wants_weights;       /* one of the others is waiting for them */
    bool interactive_waiting; /* and is interactive */
    bool wants_tokenizer;     /* one is waiting that needs no more */
    uint64_t place;           /* in the line for that, or 0 */
    bool blocked;             /* its load waits for other models */
    bool draining;            /* it takes no new holders, and unless it is pinned its weights go with the last */
    bool evicted;             /* that has happened */
    bool wants_experts;       /* it has begun a request without room for all its experts */
    bool pinned;
    bool reload_on_resume; /* it was loaded and pinned before a suspend, and wants its weights again */
    double keep_alive;
    uint64_t idle_since; /* by uv_hrtime() */
    bool retired;        /* it takes no new users, and goes with the last */
    bool dismissed;      /* and those have been interrupted */
    struct err fault;    /* why it could not be opened or loaded */

    /* What a worker is doing for it, and the result. */
    enum chore chore;
    uv_work_t work;
    struct verifying verifying;
    struct unpacking unpacking;
    struct placement placement;
    struct load_progress progress;
    struct model_info *opened;
    struct engine *loaded;
    struct err failure;
};

struct residency {
    uv_loop_t *loop;
    uv_async_t *changed; /* signalled when a chore ends */
    struct executor *executor;
    struct devices devices;
    struct memory_budget *budget; /* the one of those that models are loaded on */
    struct gpu gpu;
    bool suspended;    /* nothing may be on the GPU */
    bool load_blocked; /* the first load in line waits for an older request, so interactive ones cost it little */
    int preparing[PRIORITY_BACKGROUND + 1]; /* requests on workers */
    int fetching_media;                     /* and on threads of their own */
    enum url_policy url_policy;             /* of their URLs */
    uint64_t places;                        /* given out */
    uint64_t freed; /* counts the times that a model has gone or shrunk, or a request has let go of its sequence */
    uint64_t reclaimed_at;                     /* when RAM was last given back to the system, by uv_hrtime(); or 0 */
    TAILQ_HEAD(residents, resident) residents; /* the most recently used first */
};

static inline bool residency_uses_gpu(const struct residency *residency)
{
    return residency->budget == &residency->devices.vram;
}

/* What of it is on that ledger. */
static inline struct layer_range resident_layer_range(const struct resident *resident)
{
    return layer_range_from(resident->info->model, resident->cpu_stages);
}

static inline bool resident_serves(const struct resident *resident, const char *key)
{
    return !resident->retired && strcmp(resident->located.key, key) == 0;
}

static inline uint64_t resident_state_bytes(const struct resident *resident)
{
    uint64_t used = resident->context.used;
    return used - MIN(used, resident->tokenizer_bytes + resident->runner.aux.account.used);
}

/* The same model, quantized in another way. Only one of the two will stay. */
static inline bool residents_are_variants(const struct resident *a, const struct resident *b)
{
    return a != b && !a->retired && resident_serves(b, a->located.key);
}
