/* encoder_pass.h: one sheet's way through a tower, as a cursor over its layers. Between any two steps it may wait, or
 * be freed. For the engine's thread. */
#pragma once

#include "engine/memory/weights.h"
#include "media/mm_input.h"
#include "models/tower.h"

struct encoder_pass;

/* `weights` are those of the tower's parts, and need not have come until the first step. All is borrowed. */
MUST_USE int encoder_pass_new(const struct tower *tower, struct weights *weights, const struct mm_chunk *chunk,
                              struct encoder_pass **ret, struct err *err);
void encoder_pass_free(struct encoder_pass *encoder); /* accepts NULL */

/* Runs some rows through a layer. False once the last has been run. */
bool encoder_pass_advance(struct encoder_pass *encoder);

/* How many layers it has been through. */
int encoder_pass_layers_done(const struct encoder_pass *encoder);

/* Copies out what they have made, and returns how many floats that is. */
size_t encoder_pass_read(const struct encoder_pass *encoder, float *out);
