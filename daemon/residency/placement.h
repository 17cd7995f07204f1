/* placement.h: where a model goes on a machine with a GPU: whether that is used at all, and how many of the model's
 * first stages stay on the CPU. With no GPU all of this is trivial. For the loop thread. */
#pragma once

#include "residency/resident.h"

/* Puts a new one's accounts on their ledgers. */
void placement_bind(struct resident *resident);

/* Whether memory may be planned for now, for a load of this one, or with NULL for more experts. If the GPU cannot be
 * started, models go to the CPU from then until none is left; or, if it was required, this returns -1. */
MUST_USE int placement_prepare(struct residency *residency, const struct resident *newcomer, struct err *err);

/* Gives the GPU as much of it as can run beside `fixed` bytes of others. False if it must wait for what that sets
 * going. */
bool placement_split(struct resident *newcomer, uint64_t fixed);

/* Whether it is loaded, with too much on the GPU for a sequence of this many tokens to fit there. */
bool placement_is_outgrown(const struct resident *resident, size_t tokens);

/* Refuses a prompt that would not fit however the model were divided. For a machine with a GPU. */
MUST_USE int placement_check_prompt(const struct resident *resident, size_t tokens, struct err *err);

/* For a divided one that found no memory: whether RAM is short, and another model is now giving some up. */
bool placement_free_ram(struct resident *asker);

/* For the system: has an idle model that runs partly on the CPU give up its RAM. False if there is none. */
bool placement_free_idle_ram(struct residency *residency);

/* For its load. */
struct placement placement_for_load(struct resident *newcomer, uint64_t granted);

/* Stops the GPU if nothing needs it. */
void placement_update(struct residency *residency);

/* NULL, or what its user should know of where it runs. To be freed. */
char *placement_notice(const struct resident *resident);
