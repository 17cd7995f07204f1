/* evict.h: finding memory for a model. It asks policy.h who should give some up, and sets them to it. For the loop
 * thread. */
#pragma once

#include "residency/policy.h"
#include "residency/resident.h"

/* Notes the changes of size that have ended, and says whether one, a load or an eviction is under way. No other may
 * start then, since each may take all the room there is. */
bool evict_is_moving_memory(struct residency *residency);

/* For its weights. */
struct evict_plan evict_for_load(struct resident *newcomer);

/* Takes over from the copies of its model that are rounded in other ways. */
void evict_other_variants(struct resident *newcomer);

/* Whether it could be whole, with nobody giving any up. */
bool evict_is_needless(const struct resident *newcomer);

/* Whether any model is hungry; and more experts for each that is. */
bool evict_anyone_wants_experts(struct residency *residency);
void evict_for_experts(struct residency *residency);

/* For something that found no memory: whether another model is giving some up, if need be because of this call. */
bool evict_for_pages(struct resident *asker);

/* For the system: has models give up that many bytes as they would to one another, or all that they can. False if none
 * can give up any. */
bool evict_for_system(struct residency *residency, uint64_t bytes);

/* The same, from the experts of the least recently used model that has some to spare, even if it is pinned or busy. */
bool evict_cold_experts(struct residency *residency, uint64_t bytes);

/* Has it drop all its cached sequences. */
void evict_prefix_cache(struct resident *resident);

/* When the model that would be the first to do that was last used, or UINT64_MAX if there is none. */
uint64_t evict_oldest_use(const struct resident *asker);

/* What other models that are pinned will not give up. */
uint64_t evict_pinned_bytes(const struct resident *resident);

/* Refuses a prompt whose pages could not fit beside the least of its model, and those that are pinned. */
MUST_USE int evict_check_prompt(const struct resident *resident, size_t tokens, struct err *err);
