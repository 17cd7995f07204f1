/* alphabet.h: alphabet compression, which keeps PCRE2's own Unicode tables out of a match.
 *
 * Characters that lie in just the same of a pattern's sets are alike to that pattern. Each such equivalence class gets
 * one code point, its symbol, and both the pattern and the text are written in symbols. An ASCII character is its own
 * symbol, and the rest count up from U+0080, so even \p{L} becomes a short list. */
#pragma once

#include "text/tokenizer/char_set.h"

/* The code points from U+0080 on, cut into intervals. */
struct alphabet {
    int32_t *starts; /* ascending */
    uint16_t *symbols;
    size_t count;
    uint16_t *blocks; /* for each block of 64 code points in the first plane, the interval that holds its start */
};

/* The sets of a pattern of up to 8 KiB make far fewer symbols than would reach the surrogates. */
struct alphabet alphabet_of(const struct char_set *sets, size_t count);
void alphabet_done(struct alphabet *alphabet);
size_t alphabet_bytes(const struct alphabet *alphabet);

/* Appends a PCRE2 pattern for one character of a set, which is one of those that the alphabet was made of. */
void alphabet_write_set(const struct alphabet *alphabet, const struct char_set *set, struct buf *out);

/* Appends the symbol of each character of a valid text, in UTF-8. */
void alphabet_write_text(const struct alphabet *alphabet, struct str text, struct buf *out);
