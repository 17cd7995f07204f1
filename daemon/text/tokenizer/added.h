/* added.h: finds added tokens in a text: the leftmost, and of those the longest. */
#pragma once

#include "proto/util/mem.h"
#include "text/tokenizer/budget.h"
#include "text/tokenizer/normalized.h"

/* Zero it, put the tokens in, and seal it. */
struct added {
    struct added_token *tokens; /* sorted by spelling */
    size_t count, capacity;
    size_t starts[257]; /* by first byte: where those tokens begin */
    struct arena spellings;
};

/* Copies the spelling. `flags` are the vocabulary's. */
void added_put(struct added *added, struct str spelling, int32_t id, uint8_t flags);
void added_seal(struct added *added);
void added_done(struct added *added);
size_t added_bytes(const struct added *added);

/* Set the first three to start. */
struct added_scan {
    const struct added *added;
    struct normalized span;
    struct budget *budget;
    size_t searched, consumed;
};

/* Gives the text up to the next token, maybe none, and the token's id, or -1 with the text after the last token. */
MUST_USE int added_next(struct added_scan *scan, struct normalized *ret_before, int32_t *ret_id, struct err *err);
