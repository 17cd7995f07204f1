/* prefix.h: what the post-processor puts before a sequence. What it puts after one would end a prompt, so is unused. */
#pragma once

#include "base/json.h"
#include "text/tokens.h"

/* `part` may be NULL. `out` starts empty, and gets only ids below `vocab_size`. */
MUST_USE int prefix_load(struct json_object *part, int32_t vocab_size, struct tokens *out, struct err *err);
