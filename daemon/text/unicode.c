#include "text/unicode.h"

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
    char bytes[4];
    buf_add(out, (struct str){ bytes, unicode_encode(point, bytes) });
}

static uint16_t value_in(const uint32_t *runs, size_t count, int32_t point)
{
    uint32_t highest = (uint32_t)point << UNICODE_VALUE_BITS | UNICODE_VALUE_MASK;
    for (; count > 1; count -= count / 2)
        runs += runs[count / 2] <= highest ? count / 2 : 0;
    return *runs & UNICODE_VALUE_MASK;
}

uint16_t unicode_normalization_of(int32_t point)
{
    return value_in(unicode_normalization, unicode_normalization_count, point);
}

struct str unicode_next_line(struct str *table)
{
    struct str line = { table->at, 0 };
    while (line.at[line.size] != '\n')
        line.size++;
    *table = (struct str){ table->at + line.size + 1, table->size - line.size - 1 };
    return line;
}

/* A binary search over bytes, each probe backing up to the start of its line. UTF-8 sorts as its code points do. */
struct str unicode_look_up(struct str table, const int32_t *key, size_t count)
{
    char bytes[8];
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += unicode_encode(key[i], bytes + size);
    for (size_t low = 0, high = table.size; low < high;) {
        size_t start = (low + high) / 2, same = 0;
        while (start > low && table.at[start - 1] != '\n')
            start--;
        struct str line = unicode_next_line(&(struct str){ table.at + start, table.size - start });
        while (same < size && same < line.size && line.at[same] == bytes[same])
            same++;
        if (same == size)
            return (struct str){ line.at + size, line.size - size };
        if ((uint8_t)line.at[same] < (uint8_t)bytes[same])
            low = start + line.size + 1;
        else
            high = start;
    }
    return str_of("");
}

static bool is_space(int32_t point)
{
    return value_in(unicode_classes, unicode_classes_count, point) & UNICODE_SPACE;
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
    return value_in(unicode_classes, unicode_classes_count, point) & UNICODE_WORD;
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
