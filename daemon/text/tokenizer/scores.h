/* scores.h: the merges that SentencePiece's scores stand for. It joins whichever neighbours make the token with the
 * highest score, so every way to cut a token into two others is a merge. */
#pragma once

#include "text/tokenizer/merge.h"
#include "text/tokenizer/vocab.h"

/* `scores` has a number for each of the model's tokens. The merges come by rank, and are to be freed. */
MUST_USE int scores_to_merges(const struct vocab *vocab, struct json_object *scores, struct merge **ret,
                              size_t *ret_count, struct err *err);
