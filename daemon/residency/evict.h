/* evict.h: finding memory for a model. It asks policy.h who should give some up, and sets them to it. For the loop
 * thread. */
#pragma once

#include "residency/policy.h"
#include "residency/resident.h"

/* Notes the changes of size that have ended, and says whether one, a load or an eviction is under way. No other may
 * start then, since each may take all the room there is. */
bool room_is_changing(struct residency *residency);

/* For its weights. */
struct plan room_for_load(struct resident *newcomer);

/* Takes over from the copies of its model that are rounded in other ways. */
void room_supplant_rivals(struct resident *newcomer);

/* Whether it could be whole, with nobody giving any up. */
bool room_is_free_for(const struct resident *newcomer);

/* Whether any model is hungry; and more experts for each that is. */
bool room_finds_hunger(struct residency *residency);
void room_feed_hungry(struct residency *residency);

/* For something that found no memory: whether another model is giving some up, if need be because of this call. */
bool room_for_pages(struct resident *asker);

/* For the system: has models give up that many bytes as they would to one another, or all that they can. False if none
 * can give up any. */
bool room_release(struct residency *residency, uint64_t bytes);

/* The same, from the experts of the least recently used model that has some to spare, even if it is pinned or busy. */
bool room_shed_experts(struct residency *residency, uint64_t bytes);

/* Has it drop all its cached sequences. */
void room_forget_sequences(struct resident *resident);

/* When the model that would be the first to do that was last used, or UINT64_MAX if there is none. */
uint64_t room_oldest_use(const struct resident *asker);

/* What other models that are pinned will not give up. */
uint64_t room_pinned_beside(const struct resident *resident);

/* Refuses a prompt whose pages could not fit beside the least of its model, and those that are pinned. */
MUST_USE int room_check_prompt(const struct resident *resident, size_t tokens, struct err *err);
