/* inspect.h: what can be learnt of a model without loading its weights. These read files, so run them on a worker. */
#pragma once

#include "base/fileset.h"

/* Refuses a model that could not run, from config.json alone. */
MUST_USE int inspect_config(const struct fileset *files, struct err *err);

/* Refuses a model that could not run, from all but its weights: the config and the tokenizer. */
MUST_USE int inspect_metadata(const struct fileset *files, struct err *err);

/* Checks the whole model, the names and shapes of its tensors included, and describes it as `inspect` does.
 * Of files of weights, GGUF among them, the headers are enough (fileset_add_head()). */
MUST_USE int inspect_model(const struct fileset *files, struct json_object **ret, struct err *err);
