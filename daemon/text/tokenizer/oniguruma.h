/* oniguruma.h: the patterns of tokenizer.json are Oniguruma's, in Ruby's syntax. PCRE2 would accept most and silently
 * mean something else by some, so they are parsed and written anew, and what is not understood is refused. */
#pragma once

#include "base/err.h"
#include "text/tokenizer/char_set.h"

/* The byte that stands for one character of a set. */
#define TRANSLATION_SET "\001"

/* A pattern for PCRE2 in UTF and multi-line mode, but for its characters. It has no captures, and has callouts around
 * each repeat and wherever backtracking resumes, by which the caller can count the work of a match. Zero it to start.
 */
struct translation {
    struct buf source; /* has a TRANSLATION_SET for each of the sets, in order */
    struct char_set *sets;
    size_t count, capacity;
};

#define AUTO_TRANSLATION __attribute__((cleanup(translation_done)))

void translation_done(struct translation *translation);

/* The pattern is valid UTF-8. */
MUST_USE int oniguruma_translate(struct str pattern, struct translation *out, struct err *err);

/* A pattern for one character that has the flag, or with `repeated` for a run of them. */
void translation_of_class(enum unicode_class flag, bool repeated, struct translation *out);
