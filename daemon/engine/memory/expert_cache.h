/* expert_cache.h: an LRU cache of one block's experts, in some number of slots on a device. A model that fits is simply
 * one whose caches have a slot for every expert. For one thread at a time. */
#pragma once

#include "engine/memory/host_cache.h"
#include "engine/memory/loader.h"

struct slot {
    struct devmem *at;
    int expert;                  /* -1 in an empty slot */
    bool ready;                  /* the expert's weights have arrived */
    int pins;                    /* held by passes that are filling the slot, or are about to use it */
    uint64_t used;               /* the cache's clock at the last use; the lowest is evicted first */
    struct host_copy *host_copy; /* the expert's copy in RAM, held while bytes move between the two */
};

enum { MAX_PREFETCHED = 2 };

/* See expert_prefetch.h. */
struct expert_prefetch {
    struct slot *slots[MAX_PREFETCHED];
    int count;
    bool started;
    struct load_batch load;
};

struct expert_cache {
    const struct moe *moe; /* NULL for a block that has no experts */
    struct backend *backend;
    struct loader *loader;
    struct offloaded_model *offloaded; /* NULL unless the cache is on a GPU */
    size_t first_place;                /* the index of this block's first expert in `offloaded` */
    struct devmem *addresses;          /* the table of experts' addresses that the kernels read */

    struct mlp_weights shape;
    size_t expert_bytes;
    bool lists_all; /* `addresses` has every expert, and not just those of one round */

    struct slot *slots;
    int slot_count, ready_count;
    int *slot_of; /* by expert: its slot, or -1 */
    uint64_t clock;
    struct allocation *slabs; /* the memory of the slots, in their order */
    int slab_count;

    struct expert_prefetch prefetch;
    uint64_t *missed_at; /* by expert: the clock when the CPU last had to compute it */
};

size_t expert_bytes(const struct moe *moe);

/* With fewer slots, one expert could not be loaded while another runs. */
static inline int expert_min_slots(const struct moe *moe)
{
    return MIN(moe->count, 2);
}

/* Set the first group of fields and zero the rest before this call. */
void expert_cache_init(struct expert_cache *cache);
void expert_cache_done(struct expert_cache *cache, struct account *account); /* accepts a zeroed cache */

/* Resizes the cache to `slots`, which is from expert_min_slots() to one for each expert, and keeps the most recently
 * used experts. Pinned slots may leave it larger. An error, or the size of its slabs, may leave it smaller, but it
 * never falls below the minimum once it has had that. */
MUST_USE int expert_cache_resize(struct expert_cache *cache, struct account *account, int slots, struct err *err);

/* An empty slot, or else the least recently used one with no pin, or NULL. */
struct slot *expert_cache_victim(const struct expert_cache *cache);

/* Whether an expert that is read from the checkpoint is also copied to the host cache. */
enum copy_policy { COPY_NEVER, COPY_IF_ROOM, COPY_ALWAYS };

/* Gives a slot to an expert, and adds the transfers that will fill it. */
void expert_cache_assign(struct expert_cache *cache, struct slot *slot, int expert, enum copy_policy copy_policy,
                         struct transfers *transfers);

/* Call this once those transfers have ended. The slot is ready if the expert has `arrived`, and otherwise empty. */
void expert_cache_settle(struct expert_cache *cache, struct slot *slot, bool arrived);

/* Finds and holds the expert's copy in the host cache, or returns NULL. */
struct host_copy *expert_cache_find_host_copy(const struct expert_cache *cache, int expert);

/* Adds transfers that copy to the host cache, as far as it has room, the experts that a resize to `slots` would evict.
 * Call expert_cache_end_offload() once those have ended. */
void expert_cache_offload(struct expert_cache *cache, int slots, struct transfers *transfers);
void expert_cache_end_offload(struct expert_cache *cache, bool arrived);

/* Fills `addresses` with the experts of these slots, and NULL for the rest. expert_cache_list_all() lists every expert,
 * and all must be ready. */
void expert_cache_list(struct expert_cache *cache, struct slot *const *slots, int count);
void expert_cache_list_all(struct expert_cache *cache);
