/* evict.h: finds memory by evicting from other models. It asks policy.h what should go, and starts that. For the loop
 * thread. */
#pragma once

#include "residency/policy.h"
#include "residency/resident.h"

/* Notes the resizes that have ended, and says whether a resize, a load or an eviction is under way. No load or growth
 * may start then, since each may take all the room there is. */
bool evict_is_moving_memory(struct residency *residency);

/* Plans the memory for a model's weights. */
struct evict_plan evict_for_load(struct resident *newcomer);

/* Retires the copies of the same model that are quantized in other ways, and takes over their pin and keep-alive. */
void evict_other_variants(struct resident *newcomer);

/* Whether the model fits whole with nothing evicted. */
bool fits_without_eviction(const struct resident *newcomer);

/* Has room sought for the model's experts, if some have no slot. */
void evict_note_missing_experts(struct resident *resident);

/* Whether any busy model lacks some of its experts; and below, finds more room for each that does. */
bool evict_anyone_wants_experts(struct residency *residency);
void evict_for_experts(struct residency *residency);

/* For a request that found no memory for its context. Returns whether another model is freeing some, which this call
 * starts if it can. */
bool evict_for_pages(struct resident *asker);

/* Has models give that many bytes to the system as they would to one another, or all that they can. False if none can
 * give any. */
bool evict_for_system(struct residency *residency, uint64_t bytes);

/* Takes up to that many bytes from the experts of the least recently used model that has some to spare, even if it is
 * pinned or busy. False if none has. */
bool evict_cold_experts(struct residency *residency, uint64_t bytes);

/* Has the model drop all its cached sequences. */
void evict_prefix_cache(struct resident *resident);

/* When the least recently used idle model was last used, or UINT64_MAX if there is none. */
uint64_t evict_oldest_use(const struct resident *asker);

/* The memory that pinned models other than this one will not give up. */
uint64_t evict_pinned_bytes(const struct resident *resident);

/* Refuses a prompt whose KV cache could not fit beside its model's minimum and the pinned models. */
MUST_USE int evict_check_prompt(const struct resident *resident, size_t tokens, struct err *err);
