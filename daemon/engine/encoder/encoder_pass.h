/* encoder_pass.h: one sheet's way through a tower, as a cursor over its layers. Between any two steps it may wait, or
 * be freed. For the engine's thread. */
#pragma once

#include "engine/memory/weights.h"
#include "media/mm_input.h"
#include "models/tower.h"

struct climb;

/* `weights` are those of the tower's parts, and need not have come until the first step. All is borrowed. */
MUST_USE int climb_new(const struct tower *tower, struct weights *weights, const struct sheet *sheet,
                       struct climb **ret, struct err *err);
void climb_free(struct climb *climb); /* accepts NULL */

/* Runs some rows through a layer. False once the last has been run. */
bool climb_advance(struct climb *climb);

/* How many layers it has been through. */
int climb_height(const struct climb *climb);

/* Copies out what they have made, and returns how many floats that is. */
size_t climb_read(const struct climb *climb, float *out);
