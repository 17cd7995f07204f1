/* select_gguf.h: whether a pull takes one of a repository's GGUF models, and which. */
#pragma once

#include "store/hub/listing.h"
#include "store/name.h"
#include "store/progress.h"

/* Returns 1 if it has given one GGUF model's files the role of weights, and 0 if select_files.h applies instead. A
 * choice that the name did not spell out is announced, and the label takes on the repository's letter case. `stored` is
 * the path of a file that the name stands for now, or empty. */
MUST_USE int select_gguf(struct listing *listing, struct name *name, const char *stored, struct progress *progress,
                         struct err *err);
