/* import.h: checks and fetches the models that a scan finds. Both block, and are for a job's thread. */
#pragma once

#include "store/hub/fetch.h"
#include "store/import/foreign.h"

/* Gives {architecture, quantization, parameters, size_bytes, copy_bytes}, or fails if the model could not run. It reads
 * no more of the weights than their headers, and stores nothing but the members of small archives, which `job` must
 * collect. `job` lends its inspector, blobs and progress. */
MUST_USE int import_check(const struct fetch *job, const struct foreign_model *model, struct json_object **ret,
                          struct err *err);

/* As fetch_run(), from the first program that has a model of that name which can run. `only` may be NULL. */
MUST_USE int import_run(struct fetch *fetch, const struct foreign_program *only, struct err *err);
