/* scores.h: the merges that SentencePiece's scores stand for. It joins whichever neighbours make the token with the
 * highest score, so every way to cut a token into two others is a merge. */
#pragma once

#include "text/tokenizer/vocab.h"

/* Two neighbouring tokens, and the one that they become. */
struct merge {
    int32_t left, right, result;
    uint32_t rank; /* its place in the list, or that of the first merge that it ties with */
};

/* `scores` has a number for each of the model's tokens. The merges come by rank, and are to be freed. */
MUST_USE int scores_to_merges(const struct vocab *vocab, struct json_object *scores, struct merge **ret,
                              size_t *ret_count, struct err *err);
