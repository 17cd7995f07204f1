/* tensors.h: a GGUF's tensors as they were before the converter: their names, their shapes and the order of rows. */
#pragma once

#include "checkpoint/gguf/architecture.h"

/* Lists the tensors in the arena. A type that moed does not run, or a tensor that the family has no place for, is
 * recorded in `model->fault`. */
struct tensor *gguf_tensors(struct gguf_model *model, struct arena *arena, size_t *ret_count);
