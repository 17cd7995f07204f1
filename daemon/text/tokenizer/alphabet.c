#include "text/tokenizer/alphabet.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

enum { ASCII_END = 0x80, BLOCK = 64, BLOCKS = 0x10000 / BLOCK };

/* Every bound of every set starts an interval. */
static void cut_intervals(struct alphabet *alphabet, const struct char_set *sets, size_t count)
{
    enum { WORDS = UNICODE_END / 64 };
    AUTO_FREE uint64_t *bits = xcalloc(WORDS + 1, sizeof *bits);
    bits[ASCII_END / 64] = 1;
    for (size_t set = 0; set < count; set++)
        for (size_t i = 0; i < sets[set].count; i++)
            bits[sets[set].bounds[i] / 64] |= 1ull << sets[set].bounds[i] % 64;
    size_t capacity = 0;
    for (int32_t word = ASCII_END / 64; word < WORDS; word++) {
        for (uint64_t left = bits[word]; left; left &= left - 1) {
            GROW(alphabet->starts, capacity, alphabet->count + 1);
            alphabet->starts[alphabet->count++] = word * 64 + __builtin_ctzll(left);
        }
    }
    alphabet->starts = xreallocarray(alphabet->starts, alphabet->count, sizeof *alphabet->starts);
}

/* Whether a set holds `point`, for points that ascend. `*passed` counts the bounds before it, from 0. */
static bool holds_next(const struct char_set *set, int32_t point, size_t *passed)
{
    while (*passed < set->count && set->bounds[*passed] <= point)
        ++*passed;
    return *passed % 2;
}

/* Splits each class into what the set holds and what it does not, and numbers the classes afresh. */
static void refine(struct alphabet *alphabet, const struct char_set *set)
{
    AUTO_FREE uint16_t *renamed = xcalloc(2 * (ASCII_END + alphabet->count), sizeof *renamed);
    uint16_t next = ASCII_END;
    for (size_t i = 0, passed = 0; i < alphabet->count; i++) {
        uint16_t *symbol = &renamed[2 * alphabet->symbols[i] + holds_next(set, alphabet->starts[i], &passed)];
        alphabet->symbols[i] = *symbol = *symbol ?: next++;
    }
}

/* The entry after the last block's is for all the later planes. */
static void index_blocks(struct alphabet *alphabet)
{
    alphabet->blocks = xcalloc(BLOCKS + 2, sizeof *alphabet->blocks);
    for (int32_t block = 0, interval = 0; block <= BLOCKS; block++) {
        while ((size_t)interval + 1 < alphabet->count && alphabet->starts[interval + 1] <= block * BLOCK)
            interval++;
        alphabet->blocks[block] = (uint16_t)interval;
    }
    alphabet->blocks[BLOCKS + 1] = (uint16_t)(alphabet->count - 1);
}

struct alphabet alphabet_of(const struct char_set *sets, size_t count)
{
    struct alphabet alphabet = { 0 };
    cut_intervals(&alphabet, sets, count);
    index_blocks(&alphabet);
    alphabet.symbols = xcalloc(alphabet.count, sizeof *alphabet.symbols);
    for (size_t i = 0; i < count; i++)
        refine(&alphabet, &sets[i]);
    return alphabet;
}

void alphabet_done(struct alphabet *alphabet)
{
    free(alphabet->starts);
    free(alphabet->symbols);
    free(alphabet->blocks);
}

size_t alphabet_bytes(const struct alphabet *alphabet)
{
    size_t index = alphabet->blocks ? (BLOCKS + 2) * sizeof *alphabet->blocks : 0;
    return index + alphabet->count * (sizeof *alphabet->starts + sizeof *alphabet->symbols);
}

void alphabet_write_set(const struct alphabet *alphabet, const struct char_set *set, struct buf *out)
{
    size_t end = ASCII_END + alphabet->count, passed = 0;
    AUTO_FREE bool *held = xcalloc(end + 1, sizeof *held);
    for (int32_t point = 0; point < ASCII_END; point++)
        held[point] = holds_next(set, point, &passed);
    for (size_t i = 0; i < alphabet->count; i++)
        held[alphabet->symbols[i]] = holds_next(set, alphabet->starts[i], &passed);

    AUTO_BUF struct buf members = { 0 };
    for (size_t first = 0; first < end; first++) {
        if (!held[first])
            continue;
        size_t last = first;
        while (held[last + 1])
            last++;
        buf_format(&members, first == last ? "\\x{%zx}" : "\\x{%zx}-\\x{%zx}", first, last);
        first = last;
    }
    buf_format(out, "[%s]", members.at ?: "\\x{10ffff}"); /* which is no symbol, so an empty set matches nothing */
}

static size_t interval_of(const struct alphabet *alphabet, int32_t point)
{
    const uint16_t *block = &alphabet->blocks[MIN(point / BLOCK, BLOCKS)];
    size_t at = block[0];
    for (size_t left = block[1] - at + 1; left > 1; left -= left / 2)
        at += alphabet->starts[at + left / 2] <= point ? left / 2 : 0;
    return at;
}

void alphabet_write_text(const struct alphabet *alphabet, struct str text, struct buf *out)
{
    /* A symbol has at most three bytes, and only for a character of two or more. */
    GROW(out->at, out->capacity, out->size + text.size + text.size / 2 + 1);
    char *to = out->at + out->size;
    for (size_t at = 0; at < text.size;) {
        int32_t point = unicode_next(text, &at);
        to += unicode_encode(point < ASCII_END ? point : alphabet->symbols[interval_of(alphabet, point)], to);
    }
    *to = 0;
    out->size = (size_t)(to - out->at);
}
