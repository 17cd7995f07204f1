/* normalizer.h: rewrites the text between added tokens, before it is cut into words. */
#pragma once

#include "text/tokenizer/fields.h"
#include "text/tokenizer/normalized.h"
#include "text/tokenizer/pattern.h"

struct normalizer;

/* `part` may be NULL, for one that changes nothing. */
MUST_USE int normalizer_load(struct json_object *part, struct normalizer **ret, struct err *err);
void normalizer_free(struct normalizer *normalizer); /* accepts NULL */
DEFINE_AUTO(normalizer, normalizer_free);
size_t normalizer_bytes(const struct normalizer *normalizer);

/* Replaces `*span` by its normal form, which may lie in `buffers` until those are next used. */
MUST_USE int normalizer_run(const struct normalizer *normalizer, struct normalized *span,
                            struct normalized_buf buffers[2], struct pattern_matcher *matcher, struct err *err);
