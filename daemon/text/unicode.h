/* unicode.h: characters out of UTF-8 and into it, and their properties. */
#pragma once

#include "proto/util/str.h"
#include "text/unicode_tables.h"

#define UNICODE_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */

/* The size of a valid character, from its first byte. */
static inline size_t unicode_size(char lead)
{
    return (uint8_t)lead < 0x80 ? 1 : (uint8_t)lead < 0xe0 ? 2 : (uint8_t)lead < 0xf0 ? 3 : 4;
}

/* The character after `*at`, which moves past it. The text is valid and has a character there. */
static inline int32_t unicode_next(struct str text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.at + *at;
    size_t size = MIN(unicode_size(text.at[*at]), text.size - *at);
    *at += size;
    int32_t point = size == 1 ? bytes[0] : bytes[0] & 0x7f >> size;
    for (size_t i = 1; i < size; i++)
        point = point << 6 | (bytes[i] & 0x3f);
    return point;
}

/* As unicode_next(), for the character before `*at`. */
int32_t unicode_previous(struct str text, size_t *at);

/* Writes a character as up to four bytes, and returns how many. */
static inline size_t unicode_encode(int32_t point, char *out)
{
    size_t size = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(size == 1 ? point : 0xf00 >> size | point);
    return size;
}

void unicode_add(struct buf *out, int32_t point);

/* Where the White_Space that follows `at` ends; and where that before it starts, but not before `limit`. */
size_t unicode_skip_spaces(struct str text, size_t at);
size_t unicode_skip_spaces_back(struct str text, size_t at, size_t limit);

/* What regular expressions call a word character (UTS #18, annex C). */
bool unicode_is_word(int32_t point);

/* A character's value in unicode_normalization. */
uint16_t unicode_normalization_of(int32_t point);

/* The value that a mapping table has for a key of one or two characters; empty if it has none. */
struct str unicode_look_up(struct str table, const int32_t *key, size_t count);

/* Takes the first line off a table that is not empty, and returns it without its newline. */
struct str unicode_next_line(struct str *table);

/* Appends any bytes as valid UTF-8, as Python's errors="replace" does: a stray byte, or the start of a character that
 * breaks off, becomes one U+FFFD. If `more` bytes may follow, a character that they could finish is left out.
 * Returns how many bytes were used. */
size_t unicode_repair(struct str bytes, bool more, struct buf *out);
