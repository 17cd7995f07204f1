/* pretokenizer.h: cuts normalized text into the words that merges stay within, spelt as the vocabulary spells them. */
#pragma once

#include "text/tokenizer/pattern.h"

struct pretokenizer;

/* `part` may be NULL, for one that takes all the text as one word. */
MUST_USE int pretokenizer_load(struct json_object *part, struct pretokenizer **ret, struct err *err);
void pretokenizer_free(struct pretokenizer *pretokenizer); /* accepts NULL */
DEFINE_AUTO(pretokenizer, pretokenizer_free);
size_t pretokenizer_bytes(const struct pretokenizer *pretokenizer);

/* Gets each word in turn, which is not empty and lasts only for the call. */
typedef int word_sink(void *context, struct str word, struct err *err);

/* The first `first_size` bytes are what became of the whole text's first character. To Metaspace, every piece that
 * starts among them is the first. */
MUST_USE int pretokenizer_run(const struct pretokenizer *pretokenizer, struct str text, size_t first_size,
                              struct pattern_matcher *matcher, word_sink *sink, void *context, struct err *err);
