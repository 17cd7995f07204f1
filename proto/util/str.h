/* str.h: text as pointer and length, borrowed (str) or growing (buf). Either may hold NUL. */
#pragma once

#include "proto/cc.h"

#include <string.h>

struct str {
    const char *at;
    size_t size;
};

/* The arguments for "%.*s". */
#define STR_ARGS(text) (int)(text).size, (text).at

static inline struct str str_of(const char *text)
{
    return (struct str){ text, strlen(text) };
}

static inline bool str_equal(struct str a, struct str b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.at, b.at, a.size) == 0);
}

static inline bool str_is(struct str text, const char *wanted)
{
    return str_equal(text, str_of(wanted));
}

bool str_is_any(struct str text, const char *const *words, size_t count);

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool starts_with_nocase(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);

/* How many bytes at the start are valid UTF-8: all of them, if the text is. */
size_t str_valid_utf8(struct str text);

static inline bool str_is_utf8(struct str text)
{
    return str_valid_utf8(text) == text.size;
}

/* The number, from 1, of the line that holds the byte at `offset`. */
size_t str_line_at(struct str text, size_t offset);

/* Without its UTF-8 byte-order mark, if it has one. */
struct str str_without_bom(struct str text);

/* "2.67 GB", for messages: size_text(n).text. */
struct size_text {
    char text[16];
};
struct size_text size_text(uint64_t bytes);

/* Parses a number of bytes, from 1, with an optional unit. K, M, G and T, alone or with "iB", are powers of 1024, and
 * with "B" powers of 1000. Returns 0 if the text is no such size. */
uint64_t size_parse(const char *text);

/* Zero it to start. Once anything has been added, a NUL follows the last byte. */
struct buf {
    char *at;
    size_t size, capacity;
};

#define AUTO_BUF __attribute__((cleanup(buf_done)))

void buf_add(struct buf *buf, struct str text);
void buf_format(struct buf *buf, const char *fmt, ...) PRINTF(2, 3);
void buf_done(struct buf *buf);

/* As buf_add(), but each byte that is not UTF-8 becomes U+FFFD. */
void buf_add_utf8(struct buf *buf, struct str text);

static inline struct str buf_str(const struct buf *buf)
{
    return (struct str){ buf->at ? buf->at : "", buf->size };
}

/* The ending of a noun after a count, as in "1 thread" and "2 threads". */
static inline const char *plural_s(uint64_t count)
{
    return count == 1 ? "" : "s";
}
