#include "text/unicode.h"

#include <utf8proc.h>

int32_t unicode_next(struct str text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.at + *at;
    int32_t point = bytes[0];
    *at += point < 0x80 ? 1 : (size_t)utf8proc_iterate(bytes, (ssize_t)(text.size - *at), &point);
    return point;
}

int32_t unicode_previous(struct str text, size_t *at)
{
    do
        --*at;
    while ((text.at[*at] & 0xc0) == 0x80);
    size_t start = *at;
    return unicode_next(text, &start);
}

void unicode_add(struct buf *out, int32_t point)
{
    uint8_t bytes[4];
    buf_add(out, (struct str){ (const char *)bytes, (size_t)utf8proc_encode_char(point, bytes) });
}

static bool is_space(int32_t point)
{
    utf8proc_category_t category = utf8proc_category(point);
    return (point >= '\t' && point <= '\r') || point == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t unicode_skip_spaces(struct str text, size_t at)
{
    for (size_t next = at; at < text.size && is_space(unicode_next(text, &next));)
        at = next;
    return at;
}

size_t unicode_skip_spaces_back(struct str text, size_t at, size_t limit)
{
    for (size_t next = at; at > limit && is_space(unicode_previous(text, &next));)
        at = next;
    return at;
}

bool unicode_is_word(int32_t point)
{
    utf8proc_category_t category = utf8proc_category(point);
    bool joiner = point == 0x200c || point == 0x200d;
    bool enclosed_letter = (point >= 0x24b6 && point <= 0x24e9) || (point >= 0x1f130 && point <= 0x1f149) ||
                           (point >= 0x1f150 && point <= 0x1f169) || (point >= 0x1f170 && point <= 0x1f189);
    /* From Lu to Nl lie the letters, the marks and the digits. */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           joiner || enclosed_letter;
}

/* How many of the bytes are the start of one character, or 0 (the Unicode Standard, table 3-7). */
static size_t unfinished_size(const uint8_t *bytes, size_t size)
{
    uint8_t lead = bytes[0];
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (size < 2 || bytes[1] < low || bytes[1] > high)
        return 1;
    return size > 2 && (bytes[2] & 0xc0) == 0x80 ? 3 : 2;
}

size_t unicode_repair(struct str bytes, bool more, struct buf *out)
{
    size_t at = 0;
    while (at < bytes.size) {
        size_t valid = str_valid_utf8((struct str){ bytes.at + at, bytes.size - at });
        buf_add(out, (struct str){ bytes.at + at, valid });
        at += valid;
        if (at == bytes.size)
            break;
        size_t unfinished = unfinished_size((const uint8_t *)bytes.at + at, bytes.size - at);
        if (more && at + unfinished == bytes.size)
            break;
        buf_add(out, str_of(UNICODE_REPLACEMENT));
        at += MAX(unfinished, 1);
    }
    return at;
}
