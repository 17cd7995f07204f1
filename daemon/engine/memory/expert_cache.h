/* expert_cache.h: one block's experts, as a cache of them in some number of slots. A table that has a slot for each is
 * simply one that never has to evict. For one thread at a time. */
#pragma once

#include "engine/memory/host_cache.h"
#include "engine/memory/loader.h"

struct slot {
    struct devmem *at;
    int expert;                  /* or -1 */
    bool ready;                  /* and not still being read */
    int pins;                    /* by passes that are filling it, or about to use it */
    uint64_t used;               /* by the table's clock; the least is the next to go */
    struct host_copy *host_copy; /* its copy in RAM, while bytes go between the two */
};

enum { MAX_PREFETCHED = 2 };

/* See promotion.h. */
struct expert_prefetch {
    struct slot *slots[MAX_PREFETCHED];
    int count;
    bool started;
    struct load_batch load;
};

struct expert_cache {
    const struct mixture *mixture; /* NULL for a block of another kind */
    struct backend *backend;
    struct loader *loader;
    struct offloaded_model *offloaded; /* NULL on the host */
    size_t first_place;                /* of its experts there */
    struct devmem *addresses;          /* [count], for the kernels */

    struct mlp shape;
    size_t expert_bytes;
    bool lists_all; /* the addresses are of every expert, and not of some that a pass picked */

    struct slot *slots;
    int slot_count, ready_count;
    int *slot_of; /* by expert, or -1 */
    uint64_t clock;
    struct allocation *slabs; /* which the slots lie in, in order */
    int slab_count;

    struct expert_prefetch prefetch;
    uint64_t *missed_at; /* by expert: when the host last had to compute it */
};

size_t expert_bytes(const struct mixture *mixture);

/* With fewer slots, one expert could not be read while another is used. */
static inline int expert_min_slots(const struct mixture *mixture)
{
    return MIN(mixture->count, 2);
}

/* Fill in the first group of fields, and zero the rest. */
void expert_cache_init(struct expert_cache *cache);
void expert_cache_done(struct expert_cache *cache, struct account *account); /* accepts a zeroed one */

/* Gives it that many slots, from the least to one for each, keeping the experts last used. Pinned slots may leave it
 * with more, and an error or the size of its slabs with fewer, though never under the least once it has had those. */
MUST_USE int expert_cache_resize(struct expert_cache *cache, struct account *account, int slots, struct err *err);

/* An empty slot, or else the least recently used one with no pin, or NULL. */
struct slot *expert_cache_victim(const struct expert_cache *cache);

/* Whether an expert that is read from its files is stashed on the way. */
enum copy_policy { COPY_NEVER, COPY_IF_ROOM, COPY_ALWAYS };

/* Gives a slot to an expert, and lists what must be brought there. */
void expert_cache_assign(struct expert_cache *cache, struct slot *slot, int expert, enum copy_policy copy_policy,
                         struct transfers *transfers);

/* Once that has been tried: the slot is ready, or else empty again. */
void expert_cache_settle(struct expert_cache *cache, struct slot *slot, bool arrived);

/* Holds its copy in RAM, or returns NULL. */
struct host_copy *expert_cache_find_host_copy(const struct expert_cache *cache, int expert);

/* Lists the copies to RAM of the experts that would go if it had only that many slots, as far as there is room. The
 * second is for once those have been tried. */
void expert_cache_offload(struct expert_cache *cache, int slots, struct transfers *transfers);
void expert_cache_end_offload(struct expert_cache *cache, bool arrived);

/* Fills `addresses` with some slots' experts, and NULL for the rest; or with all, which must be ready. */
void expert_cache_list(struct expert_cache *cache, struct slot *const *slots, int count);
void expert_cache_list_all(struct expert_cache *cache);
