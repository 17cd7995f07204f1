/* encode_cache.h: the tokens of the last few texts, for those that an editor sends again at every keystroke. It has a
 * lock. */
#pragma once

#include "proto/util/str.h"
#include "text/tokens.h"

struct encode_cache;

struct encode_cache *encode_cache_new(void);
void encode_cache_free(struct encode_cache *cache); /* accepts NULL */

/* Appends the text's tokens, if they were kept for this tenant. A hit on another's text would show in the timings. */
bool encode_cache_get(struct encode_cache *cache, uint64_t tenant, struct str text, struct tokens *out);

/* Takes copies, in place of those used least recently. A text that is very short or very long is not kept. */
void encode_cache_put(struct encode_cache *cache, uint64_t tenant, struct str text, const int32_t *ids, size_t count);
