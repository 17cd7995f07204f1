/* room.h: finding memory for a model. It asks policy.h who should give some up, and sets them to it. For the loop
 * thread. */
#pragma once

#include "sched/policy.h"
#include "sched/resident.h"

/* Notes the changes of size that have ended, and says whether one, or a load, is under way. No other may start then,
 * since each may take all the room there is. */
bool room_is_changing(struct residency *residency);

/* For its weights. */
struct plan room_for_load(struct resident *newcomer);

/* For more experts of each model that is hungry. */
void room_feed_hungry(struct residency *residency);

/* For something that found no memory: whether another model is giving some up, if need be because of this call. */
bool room_for_pages(struct resident *asker);
