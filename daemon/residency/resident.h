/* resident.h: a model that is in memory or on its way there, and the list of them. For the loop thread. */
#pragma once

#include "executor/executor.h"
#include "residency/gpu.h"
#include "residency/gpu_search.h"
#include "store/store.h"

/* Where a model is in its life. The states that end in -ING, but for DRAINING, have an operation on a worker.
 * docs/architecture.md has the diagram. */
enum resident_state {
    RESIDENT_NEW,
    RESIDENT_OPENING,  /* its config, tokenizer and tensor headers are being read */
    RESIDENT_OPENED,   /* its tokenizer is waiting for room in the budget */
    RESIDENT_UNLOADED, /* requests can use its tokenizer; it has never had weights */
    RESIDENT_UNPACKING,
    RESIDENT_LOADING,
    RESIDENT_READY,
    RESIDENT_DRAINING, /* no new request may hold its weights, which unless it is pinned go when the last lets go */
    RESIDENT_EVICTING,
    RESIDENT_EVICTED, /* its weights are freed; its tokenizer and prefix cache remain */
    RESIDENT_FREEING,
};

/* Whether a model takes new requests. In any state it can be retired, and it is then freed with its last request. */
enum resident_service {
    RESIDENT_SERVING,
    RESIDENT_RETIRED, /* its open requests may finish */
    RESIDENT_ABORTED, /* its open requests have been interrupted */
};

enum resident_event {
    /* These start an operation on a worker. */
    ON_OPEN,
    ON_UNPACK,
    ON_LOAD,
    ON_EVICT,
    ON_FREE,

    ON_WORK_DONE, /* that operation has ended, well or not */
    ON_PUBLISH,   /* the tokenizer has been charged to the budget */
    ON_DRAIN,     /* another model needs the memory */
    ON_KEEP,      /* the other model no longer does */
    ON_RESIZE,    /* the executor is to change the size of its caches */
    ON_RESIZE_DONE,
    ON_SUSPEND, /* the machine is about to sleep */
    ON_REFUSE,  /* it could not be loaded */
    ON_RETIRE,
    ON_ABORT,
};

/* What a model's requests want of it. The scheduler works this out afresh each time that it wakes. */
struct resident_demand {
    bool wants_weights;       /* a request is waiting for the weights */
    bool interactive_waiting; /* an interactive request is waiting for the weights */
    bool wants_tokenizer;     /* a request is waiting that needs only the tokenizer */
    bool wants_new_split;     /* a request's context has outgrown the GPU, or more of the model now fits there */
    size_t tokens_wanted;     /* the longest context among the requests that are waiting for the weights */
};

struct resident {
    TAILQ_ENTRY(resident) link;
    struct residency *residency;
    struct resolved_model resolved;
    enum quantize quantize;

    /* Only resident.c writes these. */
    enum resident_state state, state_before_load;
    enum resident_service service;
    bool resizing;         /* the executor has its runner, to change the size of its caches */
    bool reload_on_resume; /* it was loaded and pinned when the machine went to sleep */

    /* These two accounts are on the device that models are loaded on. */
    struct account weights; /* the weights and the working memory */
    struct account context; /* the sequences, the aux weights, and with no GPU the tokenizer */

    /* These are for a model on a GPU. */
    struct account host;               /* in RAM: the tokenizer, and the CPU's stages with their sequences */
    struct offloaded_model *offloaded; /* NULL until its first load, and on an integrated GPU */
    int cpu_stages;
    uint64_t split_room;      /* the VRAM that it could have when `cpu_stages` was chosen */
    size_t split_tokens;      /* its longest recent context at that time */
    size_t longest_tokens;    /* its longest recent context */
    uint64_t longest_used_at; /* by uv_hrtime() */

    /* These are set by ON_PUBLISH, and again after unpacking. */
    struct model_info *info;
    uint64_t bytes_per_token;
    uint64_t tokenizer_bytes;   /* the part of `context` that is the tokenizer */
    struct mem_range mem_range; /* of `weights` */
    struct runner runner;       /* has an engine just while the state is READY or DRAINING */

    int users;   /* the requests that are using the model or waiting for it */
    int holders; /* the requests that keep its weights from being evicted */
    struct resident_demand demand;
    uint64_t queue_order; /* in the line of models that wait to be loaded, or 0 */
    bool blocked;         /* its load is waiting for other models' requests */
    bool wants_experts;   /* a request has begun on it while some experts had no slot */
    bool pinned;
    double keep_alive;
    uint64_t idle_since; /* by uv_hrtime() */
    struct err fault;    /* why it could not be opened or loaded */

    /* The operation on a worker, and its results. */
    uv_work_t work;
    struct verify_progress verifying;
    struct unpacking unpacking;
    struct placement placement;
    struct load_progress progress;
    struct model_info *opened;
    struct engine *loaded;
    struct err failure;
};

/* The one function that changes a resident's state. */
void resident_transition(struct resident *resident, enum resident_event event);

/* Clears the demand, for the requests to state again. */
void resident_reset_demand(struct resident *resident);

/* Whether a worker or the executor is changing what the model has in memory. */
bool resident_is_changing(const struct resident *resident);

/* The state as `ps` shows it. docs/protocol.md lists the words. */
const char *resident_state_name(const struct resident *resident);

static inline bool resident_is_retired(const struct resident *resident)
{
    return resident->service != RESIDENT_SERVING;
}

struct residency {
    uv_loop_t *loop;
    uv_async_t *changed; /* wakes the scheduler */
    struct executor *executor;
    struct disk_cache *disk_cache; /* NULL if prompts are not kept on disk */
    struct device_options options;
    struct devices devices;
    struct memory_budget *budget; /* of the device that models are loaded on */
    struct gpu gpu;
    struct gpu_search search;
    bool suspended; /* the machine is going to sleep, so nothing may be on the GPU */

    /* The first load in line is waiting for an older request, so letting interactive ones pass delays it little. */
    bool load_blocked;

    int preparing[PRIORITY_BACKGROUND + 1]; /* requests on workers, by priority */
    int fetching_media;                     /* requests on threads of their own */
    enum url_policy url_policy;
    uint64_t last_queue_order;
    uint64_t freed; /* counts the times that a model has gone or shrunk, or a request has released its sequence */
    uint64_t reclaimed_at;                     /* when memory was last given to other programs, by uv_hrtime(); or 0 */
    TAILQ_HEAD(residents, resident) residents; /* the most recently used first */
};

/* Whether any model is in the state FREEING. */
bool residency_is_freeing(const struct residency *residency);

/* Whether any model is loading, or has a request that holds its weights. */
bool residency_is_at_work(const struct residency *residency);

static inline bool residency_uses_gpu(const struct residency *residency)
{
    return residency->budget == &residency->devices.vram;
}

/* Whether models are on a GPU with memory of its own. Only then does it help to split one, or to offload it to RAM. */
static inline bool residency_uses_vram(const struct residency *residency)
{
    return residency_uses_gpu(residency) && !residency->devices.integrated;
}

/* The part of the model that is on the device that models are loaded on. */
static inline struct layer_range resident_layer_range(const struct resident *resident)
{
    return layer_range_from(resident->info->model, resident->cpu_stages);
}

static inline bool resident_serves(const struct resident *resident, const char *key)
{
    return !resident_is_retired(resident) && strcmp(resident->resolved.key, key) == 0;
}

static inline uint64_t resident_state_bytes(const struct resident *resident)
{
    uint64_t used = resident->context.used;
    return used - MIN(used, resident->tokenizer_bytes + resident->runner.aux.account.used);
}

/* Whether the two are the same model, quantized in different ways. Only one of them will stay. */
static inline bool residents_are_variants(const struct resident *a, const struct resident *b)
{
    return a != b && !resident_is_retired(a) && resident_serves(b, a->resolved.key);
}
