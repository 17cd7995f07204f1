#include "text/delimiter.h"

#include "text/parse/scan.h"

#include <ctype.h>

static bool fits_wildcard(char wildcard, char byte)
{
    return wildcard == *ANY_NUMBER ? isdigit((unsigned char)byte)
                                   : isalnum((unsigned char)byte) || byte == '_' || byte == '-';
}

enum text_match delimiter_take(struct str *rest, const char *delimiter)
{
    struct str wanted = trimmed(str_of(delimiter)), text = wanted.size > 0 ? after_spaces(*rest) : *rest;
    for (const char *at = wanted.at; at < wanted.at + wanted.size; at++) {
        if (text.size == 0)
            return MATCH_PARTLY;
        if (is_space(*at)) {
            text = after_spaces(text);
        } else if (strchr(WILDCARDS, *at)) {
            while (text.size > 0 && fits_wildcard(*at, text.at[0]))
                text = str_from(text, 1);
        } else if (*at == text.at[0]) {
            text = str_from(text, 1);
        } else {
            return MATCH_NO;
        }
    }
    *rest = text;
    return MATCH_YES;
}

/* The size of the longest special token that the text starts with, or 0. */
static size_t longest_special(struct str text, const struct tokenizer *tokenizer)
{
    while (text.size > 0 && !tokenizer_is_special(tokenizer, tokenizer_find(tokenizer, text)))
        text.size--;
    return text.size;
}

bool delimiter_mark_specials(char *delimiter, const struct tokenizer *tokenizer)
{
    AUTO_BUF struct buf marked = { 0 };
    for (struct str rest = str_of(delimiter); rest.size > 0;) {
        size_t size = longest_special(rest, tokenizer);
        buf_format(&marked, size ? SPECIAL_BEGIN "%.*s" SPECIAL_END : "%.*s", (int)MAX(size, 1), rest.at);
        rest = str_from(rest, MAX(size, 1));
    }
    if (marked.size >= DELIMITER_SIZE)
        return false;
    memcpy(delimiter, buf_str(&marked).at, marked.size + 1);
    return true;
}

size_t special_size(struct str text)
{
    const char *end = str_begins(text, SPECIAL_BEGIN) ? memchr(text.at, *SPECIAL_END, text.size) : NULL;
    return end ? (size_t)(end + 1 - text.at) : 0;
}

static void add_unbracketed(struct str text, bool spelt, struct buf *out)
{
    while (text.size > 0) {
        const char *special = memchr(text.at, *SPECIAL_BEGIN, text.size);
        size_t size = special ? (size_t)(special - text.at) : text.size;
        buf_add(out, (struct str){ text.at, size });
        text = str_from(text, size);
        size = special_size(text);
        if (size == 0)
            return;
        if (spelt)
            buf_add(out, (struct str){ text.at + 1, size - 2 });
        text = str_from(text, size);
    }
}

void specials_spell(struct str text, struct buf *out)
{
    add_unbracketed(text, true, out);
}

void specials_drop(struct str text, struct buf *out)
{
    add_unbracketed(text, false, out);
}
