/* ngram.h: prompt-lookup drafting, which proposes the tokens that followed an earlier occurrence of the text's last
 * ones. It scores every draft that it could have made, used or not, so it knows its acceptance rate at no cost. */
#pragma once

#include "proto/cc.h"

#include <stdint.h>

struct ngram;

/* `given` is the length of the prompt, whose tokens are indexed but never predicted. */
struct ngram *ngram_new(int given);
void ngram_free(struct ngram *ngram); /* accepts NULL */

/* `text` is the same as in the last call, or longer. Returns up to `max` draft tokens, none of them negative, each with
 * the probability that it is accepted if those before it are. */
int ngram_propose(struct ngram *ngram, const int32_t *text, int length, int max, int32_t *drafts, float *acceptance);
