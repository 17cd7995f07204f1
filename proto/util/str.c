#include "proto/util/str.h"

#include "proto/util/mem.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>
#include <utf8proc.h>

bool str_is_any(struct str text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (str_is(text, words[i]))
            return true;
    return false;
}

bool starts_with_nocase(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), tail = strlen(suffix);
    return size >= tail && strcmp(text + size - tail, suffix) == 0;
}

size_t str_valid_utf8(struct str text)
{
    size_t at = 0;
    while (at < text.size) {
        utf8proc_int32_t point;
        ssize_t length = utf8proc_iterate((const uint8_t *)text.at + at, (ssize_t)(text.size - at), &point);
        if (length <= 0)
            break;
        at += (size_t)length;
    }
    return at;
}

size_t str_line_at(struct str text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < MIN(offset, text.size); i++)
        line += text.at[i] == '\n';
    return line;
}

struct str str_without_bom(struct str text)
{
    bool marked = text.size >= 3 && memcmp(text.at, "\xef\xbb\xbf", 3) == 0;
    return marked ? (struct str){ text.at + 3, text.size - 3 } : text;
}

struct size_text size_text(uint64_t bytes)
{
    static const char *const units[] = { "B", "kB", "MB", "GB", "TB", "PB", "EB" };
    double size = (double)bytes;
    int unit = 0;
    for (; size >= 999.5; unit++)
        size /= 1000;
    struct size_text result;
    snprintf(result.text, sizeof result.text, "%.3g %s", size, units[unit]);
    return result;
}

uint64_t size_parse(const char *text)
{
    static const char units[] = "KMGT";
    char *rest;
    double size = strtod(text, &rest);
    bool valid = rest > text && isdigit((unsigned char)*text);
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    rest += unit != NULL;
    bool decimal = strcasecmp(rest, "B") == 0;
    valid = valid && (!*rest || decimal || (unit && strcasecmp(rest, "iB") == 0));
    size *= pow(decimal ? 1000 : 1024, unit ? (double)(unit - units + 1) : 0);
    return valid && size >= 1 && size < 0x1p62 ? (uint64_t)size : 0;
}

void buf_add(struct buf *buf, struct str text)
{
    GROW(buf->at, buf->capacity, buf->size + text.size + 1);
    if (text.size)
        memcpy(buf->at + buf->size, text.at, text.size);
    buf->size += text.size;
    buf->at[buf->size] = 0;
}

void buf_add_utf8(struct buf *buf, struct str text)
{
    for (size_t valid; (valid = str_valid_utf8(text)) < text.size;) {
        buf_add(buf, (struct str){ text.at, valid });
        buf_add(buf, str_of("\xef\xbf\xbd"));
        text = (struct str){ text.at + valid + 1, text.size - valid - 1 };
    }
    buf_add(buf, text);
}

void buf_format(struct buf *buf, const char *fmt, ...)
{
    char *text;
    va_list args;
    va_start(args, fmt);
    int size = vasprintf(&text, fmt, args);
    va_end(args);
    if (size < 0)
        abort();
    buf_add(buf, (struct str){ text, (size_t)size });
    free(text);
}

void buf_done(struct buf *buf)
{
    free(buf->at);
    *buf = (struct buf){ 0 };
}
