#include "media/bytes.h"

#include <openssl/evp.h>

enum { BLOCK_DIGITS = 4096 };

enum sign { FOREIGN, DIGIT, PADDING, SPACE };

static const uint8_t SIGNS[256] = {
    ['A' ... 'Z'] = DIGIT, ['a' ... 'z'] = DIGIT, ['0' ... '9'] = DIGIT, ['+'] = DIGIT, ['/'] = DIGIT,
    ['-'] = DIGIT,         ['_'] = DIGIT,         ['='] = PADDING,       [' '] = SPACE, ['\t' ... '\r'] = SPACE,
};

int bytes_refuse_size(size_t limit, struct err *err)
{
    return err_set(err, ERR_INVALID_REQUEST, "the file is over %s; shorten it, or scale it down",
                   size_text(limit).text);
}

int bytes_add(struct buf *buf, struct str bytes, size_t limit, struct err *err)
{
    size_t size = buf->size + bytes.size;
    if (size > limit)
        return bytes_refuse_size(limit, err);
    if (size >= buf->capacity) {
        size_t capacity = MIN(MAX(size, 2 * buf->capacity), limit) + 1;
        char *at = realloc(buf->at, capacity);
        if (!at)
            return err_set(err, ERR_OUT_OF_MEMORY, "no memory for %s of a file; send a smaller one",
                           size_text(size).text);
        *buf = (struct buf){ at, buf->size, capacity };
    }
    buf_add(buf, bytes);
    return 0;
}

bool bytes_is_base64(struct str text)
{
    size_t digits = 0, padding = 0;
    for (size_t i = 0; i < text.size; i++) {
        enum sign sign = SIGNS[(uint8_t)text.at[i]];
        if (sign == FOREIGN || (sign == DIGIT && padding))
            return false;
        digits += sign == DIGIT;
        padding += sign == PADDING;
    }
    return digits % 4 != 1 && padding <= -digits % 4;
}

/* OpenSSL takes only the standard alphabet, in whole groups of four. */
int bytes_add_base64(struct buf *buf, struct str text, size_t limit, struct err *err)
{
    for (size_t at = 0; at < text.size;) {
        uint8_t digits[BLOCK_DIGITS], bytes[BLOCK_DIGITS / 4 * 3];
        int count = 0;
        for (; at < text.size && count < BLOCK_DIGITS; at++) {
            uint8_t c = text.at[at];
            if (SIGNS[c] == DIGIT)
                digits[count++] = c == '-' ? '+' : c == '_' ? '/' : c;
        }
        memset(digits + count, 'A', -count & 3);
        EVP_DecodeBlock(bytes, digits, roundup(count, 4));
        if (bytes_add(buf, (struct str){ (const char *)bytes, count * 3 / 4 }, limit, err) < 0)
            return -1;
    }
    return 0;
}
