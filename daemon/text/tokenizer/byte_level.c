#include "text/tokenizer/byte_level.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

/* A byte that is visible in Latin-1 is that character. The 68 others are numbered in order from U+0100. */
enum { CONTROLS = 0x100, DELETE = CONTROLS + 0x21, SOFT_HYPHEN = BYTE_LEVEL_END - 1 };

static int32_t character_of(uint8_t byte)
{
    if (byte <= ' ')
        return CONTROLS + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return DELETE + byte - 0x7f;
    return byte == 0xad ? SOFT_HYPHEN : byte;
}

/* What would be the character's byte, if it is in the alphabet. */
static uint8_t byte_of(int32_t point)
{
    if (point == SOFT_HYPHEN)
        return 0xad;
    return (uint8_t)(point >= DELETE ? point - DELETE + 0x7f : point);
}

void byte_level_encode(struct str bytes, struct buf *out)
{
    /* Every byte of every prompt comes this way, so room is made once: no character takes more than two bytes. */
    char *at = GROW(out->at, out->capacity, out->size + 2 * bytes.size + 1);
    size_t size = out->size;
    for (size_t i = 0; i < bytes.size; i++)
        size += unicode_encode(character_of((uint8_t)bytes.at[i]), at + size);
    at[size] = 0;
    out->size = size;
}

void byte_level_decode(struct str text, struct buf *out)
{
    size_t start = out->size;
    for (size_t at = 0; at < text.size;) {
        int32_t point = unicode_next(text, &at);
        uint8_t byte = byte_of(point);
        if (character_of(byte) != point) {
            out->size = start;
            buf_add(out, text);
            return;
        }
        buf_add(out, (struct str){ (const char *)&byte, 1 });
    }
}
