/* normalized.h: a stretch of valid UTF-8 that remembers, through normalization, where each byte came from. */
#pragma once

#include "proto/util/str.h"

enum {
    FROM_LITERAL = 1, /* text in which no special token is recognised */
    FROM_START = 2,   /* the first character of the whole text */
};

struct passage {
    struct str text;
    const uint8_t *origins; /* FROM_ flags, for each byte */
};

static inline struct passage passage_slice(struct passage passage, size_t start, size_t end)
{
    return (struct passage){ { passage.text.at + start, end - start }, passage.origins + start };
}

/* The flags that any of its bytes has. */
static inline uint8_t passage_origin(struct passage passage)
{
    uint8_t origin = 0;
    for (size_t i = 0; i < passage.text.size; i++)
        origin |= passage.origins[i];
    return origin;
}

/* A passage that is being written. Zero it to start. */
struct draft {
    struct buf text, origins;
};

static inline struct passage draft_passage(const struct draft *draft)
{
    return (struct passage){ buf_str(&draft->text), (const uint8_t *)buf_str(&draft->origins).at };
}

static inline void draft_copy(struct draft *draft, struct passage passage)
{
    buf_add(&draft->text, passage.text);
    buf_add(&draft->origins, (struct str){ (const char *)passage.origins, passage.text.size });
}

/* Gives an origin to the bytes that were added to `text` alone. */
static inline void draft_attribute(struct draft *draft, uint8_t origin)
{
    while (draft->origins.size < draft->text.size)
        buf_add(&draft->origins, (struct str){ (const char *)&origin, 1 });
}

static inline void draft_done(struct draft *draft)
{
    buf_done(&draft->text);
    buf_done(&draft->origins);
}
