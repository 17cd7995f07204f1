/* text.h: immutable UTF-8 strings in which each byte remembers whether it is literal, that is, came from the request.
 * Offsets count bytes, and indexes characters. A zeroed text is empty, and has a NULL `at`. */
#pragma once

#include "text/jinja/run.h"

struct text {
    const char *at;
    struct text_store *store; /* holds the bytes and a mark for each; NULL if they are borrowed */
    uint32_t size;
    bool literal; /* of all the bytes, if they are borrowed */
    bool safe;    /* Python's Markup, which escapes what is added to it */
};

enum sides { SIDE_START = 1, SIDE_END = 2, SIDE_BOTH = 3 };

#define NOT_FOUND SIZE_MAX

static inline struct text text_borrow(struct str bytes, bool literal)
{
    return (struct text){ .at = bytes.at, .size = (uint32_t)bytes.size, .literal = literal };
}

static inline struct text text_of(const char *bytes)
{
    return text_borrow(str_of(bytes), false);
}

static inline struct str text_str(struct text text)
{
    return (struct str){ text.at ? text.at : "", text.size };
}

static inline struct text text_slice(struct text text, size_t begin, size_t end)
{
    text.at = text_str(text).at + begin;
    text.size = (uint32_t)(end - begin);
    return text;
}

static inline bool text_is(struct text text, const char *bytes)
{
    return str_is(text_str(text), bytes);
}

bool text_is_literal(struct text text, size_t offset);
bool text_has_literal(struct run *run, struct text text);

/* Adds the text to `bytes`, and its marks to `marks`. */
void text_export(struct text text, struct buf *bytes, struct buf *marks);

/* These leave all other texts as they were, and take amortized time in proportion to the piece. */
void text_add(struct run *run, struct text *text, struct text piece);
void text_add_bytes(struct run *run, struct text *text, struct str piece, bool literal);
void text_add_ascii(struct run *run, struct text *text, const char *piece);
void text_add_point(struct run *run, struct text *text, int32_t point, bool literal);
void text_add_repeated(struct run *run, struct text *text, struct text piece, int64_t times);

/* Amortized, in proportion to the shorter. The result is not safe. */
struct text text_concat(struct run *run, struct text left, struct text right);

/* As markupsafe's: a safe text is returned as it is. */
struct text text_escape_html(struct run *run, struct text text);

/* The character that starts or ends at *offset, which moves over it. */
int32_t text_next(struct text text, size_t *offset);
int32_t text_previous(struct text text, size_t *offset);

size_t text_length(struct run *run, struct text text);

/* Where a character starts. A negative index counts from the end, and one beyond an end gives that end. */
size_t text_offset(struct run *run, struct text text, int64_t index);

/* The offset of the first or the last match, or NOT_FOUND. */
size_t text_find(struct run *run, struct text text, struct text part, enum sides from);

int text_compare(struct run *run, struct text a, struct text b);

/* Python's str.isspace(). */
bool point_is_space(int32_t point);

/* Takes off the characters of `set`, or white space if that is NULL. */
struct text text_strip(struct run *run, struct text text, const struct text *set, enum sides sides);
