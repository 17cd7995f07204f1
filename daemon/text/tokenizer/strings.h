/* strings.h: many short strings in two allocations, and replacing within one. */
#pragma once

#include "proto/util/mem.h"
#include "proto/util/str.h"

/* Zero it to start. To add a string, append to `bytes` and call strings_close(). */
struct strings {
    struct buf bytes;
    size_t *ends;
    size_t count, capacity;
};

#define AUTO_STRINGS __attribute__((cleanup(strings_done)))

static inline void strings_close(struct strings *strings)
{
    GROW(strings->ends, strings->capacity, strings->count + 1);
    strings->ends[strings->count++] = strings->bytes.size;
}

static inline void strings_add(struct strings *strings, struct str text)
{
    buf_add(&strings->bytes, text);
    strings_close(strings);
}

static inline struct str strings_at(const struct strings *strings, size_t index)
{
    size_t start = index > 0 ? strings->ends[index - 1] : 0;
    return (struct str){ buf_str(&strings->bytes).at + start, strings->ends[index] - start };
}

/* Gives back the room to grow, and returns the memory that is still held. */
static inline size_t strings_trim(struct strings *strings)
{
    strings->bytes.capacity = strings->bytes.size + 1;
    strings->bytes.at = xreallocarray(strings->bytes.at, strings->bytes.capacity, 1);
    strings->capacity = strings->count + 1;
    strings->ends = xreallocarray(strings->ends, strings->capacity, sizeof *strings->ends);
    return strings->bytes.capacity + strings->capacity * sizeof *strings->ends;
}

static inline void strings_done(struct strings *strings)
{
    buf_done(&strings->bytes);
    free(strings->ends);
    *strings = (struct strings){ 0 };
}

/* Appends `text` with `to` in place of each `from`, which is not empty. */
static inline void buf_add_replacing(struct buf *out, struct str text, struct str from, struct str to)
{
    for (const char *found; (found = memmem(text.at, text.size, from.at, from.size));) {
        size_t before = (size_t)(found - text.at);
        buf_add(out, (struct str){ text.at, before });
        buf_add(out, to);
        text = (struct str){ found + from.size, text.size - before - from.size };
    }
    buf_add(out, text);
}
