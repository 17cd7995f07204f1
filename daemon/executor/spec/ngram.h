/* ngram.h: guessing a text's next tokens from where its last ones came before. It scores every guess that it could
 * have made, asked for or not, so it knows its odds at no cost. */
#pragma once

#include "proto/cc.h"

#include <stdint.h>

struct ngram;

/* For a text of which so many tokens are given, and not to be guessed. */
struct ngram *ngram_new(int given);
void ngram_free(struct ngram *ngram); /* accepts NULL */

/* The text is the same each time, or longer. Gives up to `max` tokens, each with the odds that it is right if those
 * before it are. None is negative. */
int ngram_propose(struct ngram *ngram, const int32_t *text, int length, int max, int32_t *drafts, float *acceptance);
