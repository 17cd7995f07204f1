/* tokens.h: a growing list of token ids. Zero it to start, and free `ids`. */
#pragma once

#include "proto/util/mem.h"

struct tokens {
    int32_t *ids;
    size_t count, capacity;
};

static inline void tokens_add(struct tokens *tokens, int32_t id)
{
    GROW(tokens->ids, tokens->capacity, tokens->count + 1);
    tokens->ids[tokens->count++] = id;
}

static inline bool tokens_has(const struct tokens *tokens, int32_t id)
{
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] == id)
            return true;
    return false;
}
