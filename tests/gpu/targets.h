/* targets.h: the models that moed is measured on, as the operations of one step. Their widths and encodings are those
 * of tests/bench/synthetic, and the last is gpt-oss-20b as OpenAI publishes it. */
#pragma once

#include "tests/gpu/op_spec.h"

enum { TARGET_COUNT = 6, MAX_SPECS = 16 };

struct target {
    const char *name;
    struct op_spec specs[MAX_SPECS]; /* ends with a spec that has no name */
};

extern const struct target targets[TARGET_COUNT];
