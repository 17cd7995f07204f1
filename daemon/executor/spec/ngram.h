/* ngram.h: guessing a text's next tokens from where its last ones came before. It scores every guess that it could
 * have made, asked for or not, so it knows its odds at no cost. */
#pragma once

#include "proto/cc.h"

#include <stdint.h>

struct lookup;

/* For a text of which so many tokens are given, and not to be guessed. */
struct lookup *lookup_new(int given);
void lookup_free(struct lookup *lookup); /* accepts NULL */

/* The text is the same each time, or longer. Gives up to `most` tokens, each with the odds that it is right if those
 * before it are. None is negative. */
int lookup_guess(struct lookup *lookup, const int32_t *text, int length, int most, int32_t *guesses, float *odds);
