/* normalized.h: a stretch of valid UTF-8 that remembers, through normalization, where each byte came from. */
#pragma once

#include "proto/util/str.h"

enum {
    FROM_LITERAL = 1, /* text in which no special token is recognised */
    FROM_START = 2,   /* the first character of the whole text */
};

struct normalized {
    struct str text;
    const uint8_t *origins; /* FROM_ flags, for each byte */
};

static inline struct normalized normalized_slice(struct normalized span, size_t start, size_t end)
{
    return (struct normalized){ { span.text.at + start, end - start }, span.origins + start };
}

/* The flags that any of its bytes has. */
static inline uint8_t normalized_origin(struct normalized span)
{
    uint8_t origin = 0;
    for (size_t i = 0; i < span.text.size; i++)
        origin |= span.origins[i];
    return origin;
}

/* A normalized text that is being written. Zero it to start. */
struct normalized_buf {
    struct buf text, origins;
};

static inline struct normalized normalized_of(const struct normalized_buf *buffer)
{
    return (struct normalized){ buf_str(&buffer->text), (const uint8_t *)buf_str(&buffer->origins).at };
}

static inline void normalized_add(struct normalized_buf *buffer, struct normalized span)
{
    buf_add(&buffer->text, span.text);
    buf_add(&buffer->origins, (struct str){ (const char *)span.origins, span.text.size });
}

/* Gives an origin to the bytes that were added to `text` alone. */
static inline void normalized_set_origin(struct normalized_buf *buffer, uint8_t origin)
{
    while (buffer->origins.size < buffer->text.size)
        buf_add(&buffer->origins, (struct str){ (const char *)&origin, 1 });
}

static inline void normalized_done(struct normalized_buf *buffer)
{
    buf_done(&buffer->text);
    buf_done(&buffer->origins);
}

/* normal_form.c: Unicode's four normalization forms (UAX #15). */
enum normal_form { FORM_NFC, FORM_NFD, FORM_NFKC, FORM_NFKD };

void normal_form_write(enum normal_form form, struct normalized span, struct normalized_buf *out);
