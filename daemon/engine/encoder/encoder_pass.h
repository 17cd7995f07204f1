/* encoder_pass.h: takes one chunk of media through a vision or audio encoder, as a resumable cursor over its layers.
 * Between any two steps it may wait, or be freed. For the engine's thread. */
#pragma once

#include "engine/memory/weights.h"
#include "media/mm_input.h"
#include "models/tower.h"

struct encoder_pass;

/* `weights` are those of the tower's `parts`, and need not be loaded until the first step. Every pointer is
 * borrowed. */
MUST_USE int encoder_pass_new(const struct tower *tower, struct weights *weights, const struct mm_chunk *chunk,
                              struct encoder_pass **ret, struct err *err);
void encoder_pass_free(struct encoder_pass *encoder); /* accepts NULL */

/* Runs some rows through one layer. False once the last layer has ended. */
bool encoder_pass_advance(struct encoder_pass *encoder);

int encoder_pass_layers_done(const struct encoder_pass *encoder);

/* Downloads the output of the layers so far, and returns its size in floats. */
size_t encoder_pass_read(const struct encoder_pass *encoder, float *out);
