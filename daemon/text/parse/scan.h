/* scan.h: reading text from its front. */
#pragma once

#include "proto/util/str.h"

static inline bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline struct str str_from(struct str text, size_t at)
{
    return (struct str){ text.at + at, text.size - at };
}

static inline bool str_begins(struct str text, const char *start)
{
    return text.size >= strlen(start) && memcmp(text.at, start, strlen(start)) == 0;
}

/* Whether the text is the start of `whole`, and not all of it. */
static inline bool is_start_of(struct str text, const char *whole)
{
    return text.size < strlen(whole) && memcmp(text.at, whole, text.size) == 0;
}

static inline struct str after_spaces(struct str text)
{
    while (text.size > 0 && is_space(text.at[0]))
        text = str_from(text, 1);
    return text;
}

static inline struct str trimmed(struct str text)
{
    while (text.size > 0 && is_space(text.at[text.size - 1]))
        text.size--;
    return after_spaces(text);
}

static inline bool is_blank(struct str text)
{
    return after_spaces(text).size == 0;
}

/* Moves past white space and `wanted`, if that comes next. */
static inline bool take(struct str *rest, const char *wanted)
{
    struct str next = after_spaces(*rest);
    if (!str_begins(next, wanted))
        return false;
    *rest = str_from(next, strlen(wanted));
    return true;
}

/* Moves up to the first of those bytes, or a NUL, and returns what it passed. */
static inline struct str take_until(struct str *rest, const char *bytes)
{
    struct str taken = { rest->at, 0 };
    while (taken.size < rest->size && !strchr(bytes, rest->at[taken.size]))
        taken.size++;
    *rest = str_from(*rest, taken.size);
    return taken;
}
