/* unicode.h: characters out of UTF-8 and into it. */
#pragma once

#include "base/str.h"

#define UNICODE_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */

/* The character after `*at`, or before it, which moves past it. The text is valid and has a character there. */
int32_t unicode_next(struct str text, size_t *at);
int32_t unicode_previous(struct str text, size_t *at);

void unicode_add(struct buf *out, int32_t point);

/* Where the White_Space that follows `at` ends; and where that before it starts, but not before `limit`. */
size_t unicode_skip_spaces(struct str text, size_t at);
size_t unicode_skip_spaces_back(struct str text, size_t at, size_t limit);

/* What regular expressions call a word character (UTS #18, annex C). */
bool unicode_is_word(int32_t point);

/* Appends any bytes as valid UTF-8, as Python's errors="replace" does: a stray byte, or the start of a character that
 * breaks off, becomes one U+FFFD. If `more` bytes may follow, a character that they could finish is left out.
 * Returns how many bytes were used. */
size_t unicode_repair(struct str bytes, bool more, struct buf *out);
