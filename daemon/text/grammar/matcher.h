/* matcher.h: how far one reply has come in its grammar, and which tokens may follow. Whatever it allows can be
 * finished.
 */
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

/* For when one was refused: lists those below `count` that may come next, in order. They are valid until the next call.
 * A model may open its reasoning of its own accord, but is not driven to it, so that is no longer among them. */
MUST_USE int matcher_allowed_tokens(struct matcher *matcher, int32_t count, const struct tokens **ret, struct err *err);

/* Whether the reply could end here. */
bool matcher_can_end(const struct matcher *matcher);
