/* placement.h: where a model goes on a machine with a GPU: whether the GPU is used at all, and how many of the model's
 * first stages stay on the CPU. With no GPU all of this is trivial. For the loop thread. */
#pragma once

#include "residency/resident.h"

/* Attaches a new resident's accounts to their budgets. */
void placement_bind(struct resident *resident);

/* Returns 1 if memory may be planned now, for a load of `newcomer` or with NULL for more experts, and 0 while the GPU
 * is being started or measured. If it cannot be started, models go to the CPU from then until none is left; but with
 * --device cuda this returns -1. */
MUST_USE int placement_prepare(struct residency *residency, const struct resident *newcomer, struct err *err);

/* Gives the GPU as much of the model as can run beside `fixed` bytes of others. False if the load must wait for an
 * eviction that this has started. */
bool placement_split(struct resident *newcomer, uint64_t fixed);

/* Whether the model is loaded with so much on the GPU that a sequence of this many tokens cannot fit there. */
bool placement_is_outgrown(const struct resident *resident, size_t tokens);

/* Records that a request with a context of this many tokens is to run on the model. */
void placement_note_context(struct resident *resident, size_t tokens);

/* Whether the model is loaded with blocks on the CPU, and is worth loading again with fewer for a context of this many
 * tokens. */
bool placement_can_improve(const struct resident *resident, size_t tokens);

/* Refuses a prompt that would not fit however the model were split. For a GPU with memory of its own. */
MUST_USE int placement_check_prompt(const struct resident *resident, size_t tokens, struct err *err);

/* For a split model that found no memory. Returns whether RAM is what is short, and another model is now freeing
 * some. */
bool placement_free_ram(struct resident *asker);

/* For the system: has an idle model that runs partly on the CPU give up its RAM. False if there is none. */
bool placement_free_idle_ram(struct residency *residency);

struct placement placement_for_load(struct resident *newcomer, uint64_t granted);

/* Stops the GPU if nothing needs it. */
void placement_update(struct residency *residency);

/* NULL, or a sentence for the user on where the model runs. To be freed. */
char *placement_notice(const struct resident *resident);
