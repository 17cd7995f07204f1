/* targets.h: the models that moed is measured on, as the operations of one step. Their widths and encodings are those
 * of tests/bench/synthetic; then come gpt-oss-20b as OpenAI publishes it, and Qwen3.5-35B as a GGUF. The last two are
 * no models: one matrix in each common encoding, and one of each mixer of Qwen4, LFM2, GLM and Gemma that those lack.
 */
#pragma once

#include "tests/gpu/op_spec.h"

enum { TARGET_COUNT = 9, MAX_SPECS = 20 };

struct target {
    const char *name;
    struct op_spec specs[MAX_SPECS]; /* ends with a spec that has no name */
};

extern const struct target targets[TARGET_COUNT];

/* Whether the operation belongs to the output head, which gets only a prompt's last row. */
static inline bool spec_is_of_head(const struct op_spec *spec)
{
    return spec->repeats == 1 && (spec->kind == GATHER || spec->kind == MATMUL || spec->kind == SAMPLE);
}
