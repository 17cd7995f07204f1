/* budget.h: a tokenizer.json is a small program from a stranger. Its patterns could backtrack for ever and its
 * replacements fill the memory, so each text brings a budget, in proportion to its size, that they draw on. */
#pragma once

#include "base/err.h"

struct budget {
    int64_t steps; /* of searching: about one for each byte looked at */
    int64_t delta; /* bytes by which rewriting may lengthen the text */
};

static inline struct budget budget_for(size_t text_size)
{
    int64_t size = (int64_t)text_size;
    return (struct budget){ .steps = 128 * size + (1 << 24), .delta = MIN(32 * size + 4096, 128 << 20) };
}

MUST_USE static inline int budget_search(struct budget *budget, size_t steps, struct err *err)
{
    budget->steps -= (int64_t)steps;
    if (budget->steps < 0)
        return err_set(err, ERR_UNSUPPORTED, "the patterns of tokenizer.json take too long on this text");
    return 0;
}

MUST_USE static inline int budget_rewrite(struct budget *budget, size_t old_size, size_t new_size, struct err *err)
{
    budget->delta -= (int64_t)new_size - (int64_t)old_size;
    if (budget->delta < 0)
        return err_set(err, ERR_UNSUPPORTED, "the replacements of tokenizer.json make this text too long");
    return 0;
}
