/* matcher.h: tracks one reply through its grammar, and says which tokens may follow. It never allows a dead end. */
#pragma once

#include "text/grammar/grammar.h"

struct matcher;

/* All is borrowed. `ends` are the tokens that end a reply. */
struct matcher *matcher_new(const struct grammar *grammar, const struct tokenizer *tokenizer,
                            const struct tokens *ends);
void matcher_free(struct matcher *matcher); /* accepts NULL */
DEFINE_AUTO(matcher, matcher_free);

/* Moves past the token, if that may come next. */
bool matcher_accept(struct matcher *matcher, int32_t token);

/* After a token was refused, lists the ids below `count` that may come next, in order; valid until the next call. A
 * model may open its reasoning of its own accord but is not driven to it, so that choice is left out. */
MUST_USE int matcher_allowed_tokens(struct matcher *matcher, int32_t count, const struct tokens **ret, struct err *err);

/* Whether the reply could end here. */
bool matcher_can_end(const struct matcher *matcher);
