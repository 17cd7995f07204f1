/* The sorted list serves as a trie: the tokens that start with some bytes are a range, which each byte narrows. */
#include "text/tokenizer/added.h"

#include "text/tokenizer/vocab.h"
#include "text/unicode.h"

struct added_token {
    struct str spelling;
    int32_t id;
    uint8_t flags;
};

void added_put(struct added *added, struct str spelling, int32_t id, uint8_t flags)
{
    if (spelling.size == 0) /* normalization can leave nothing of a token */
        return;
    spelling.at = arena_strndup(&added->spellings, spelling.at, spelling.size);
    GROW(added->tokens, added->capacity, added->count + 1);
    added->tokens[added->count++] = (struct added_token){ spelling, id, flags };
}

static int compare_tokens(const void *first, const void *second)
{
    const struct added_token *a = first, *b = second;
    int order = memcmp(a->spelling.at, b->spelling.at, MIN(a->spelling.size, b->spelling.size));
    if (order == 0)
        order = (int)a->spelling.size - (int)b->spelling.size;
    return order != 0 ? order : a->id - b->id;
}

/* The first token of a range whose byte at `depth` is at least `byte`. Those that end sooner come before all. */
static size_t lower_bound(const struct added *added, size_t low, size_t high, size_t depth, int byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        struct str spelling = added->tokens[middle].spelling;
        if (spelling.size <= depth || (uint8_t)spelling.at[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void added_seal(struct added *added)
{
    if (added->count > 0)
        qsort(added->tokens, added->count, sizeof *added->tokens, compare_tokens);
    for (int byte = 0; byte <= 256; byte++)
        added->starts[byte] = lower_bound(added, 0, added->count, 0, byte);
}

void added_done(struct added *added)
{
    free(added->tokens);
    arena_done(&added->spellings);
}

size_t added_bytes(const struct added *added)
{
    return added->capacity * sizeof *added->tokens + added->spellings.total;
}

/* The longest token that `rest` starts with, or NULL. A special one that is only partly literal does not count, or a
 * user's text could hide the marker that follows it. */
static const struct added_token *longest_token(const struct added *added, struct normalized rest, size_t *steps)
{
    const uint8_t *bytes = (const uint8_t *)rest.text.at;
    const struct added_token *longest = NULL;
    bool partly_literal = false;
    size_t low = added->starts[bytes[0]], high = added->starts[bytes[0] + 1];
    for (size_t depth = 1; low < high; depth++, ++*steps) {
        const struct added_token *token = &added->tokens[low];
        partly_literal |= (rest.origins[depth - 1] ^ rest.origins[0]) & FROM_LITERAL;
        if (token->spelling.size == depth && !(partly_literal && token->flags & TOKEN_SPECIAL))
            longest = token;
        if (depth == rest.text.size)
            break;
        low = lower_bound(added, low, high, depth, bytes[depth]);
        high = lower_bound(added, low, high, depth, bytes[depth] + 1);
    }
    return longest;
}

static bool is_recognised(const struct added_token *token, struct normalized span, size_t start, size_t end)
{
    if (token->flags & TOKEN_SPECIAL && span.origins[start] & FROM_LITERAL)
        return false;
    if (!(token->flags & TOKEN_SINGLE_WORD))
        return true;
    return !(start > 0 && unicode_is_word(unicode_previous(span.text, &start))) &&
           !(end < span.text.size && unicode_is_word(unicode_next(span.text, &end)));
}

int added_next(struct added_scan *scan, struct normalized *ret_before, int32_t *ret_id, struct err *err)
{
    struct str text = scan->span.text;
    while (scan->searched < text.size) {
        size_t start = scan->searched, steps = 0;
        const struct added_token *token =
            longest_token(scan->added, normalized_slice(scan->span, start, text.size), &steps);
        if (budget_search(scan->budget, steps, err) < 0)
            return -1;
        /* As in the reference, the search goes on from the token's end, even if it is refused or swallows more. */
        size_t end = scan->searched += token ? token->spelling.size : 1;
        if (!token || !is_recognised(token, scan->span, start, end))
            continue;

        size_t consumed = scan->consumed;
        if (token->flags & TOKEN_LSTRIP)
            start = start > consumed ? unicode_skip_spaces_back(text, start, consumed) : consumed;
        if (token->flags & TOKEN_RSTRIP)
            end = unicode_skip_spaces(text, MAX(end, consumed));
        if (start >= end) /* it is white space that the token before has swallowed */
            continue;
        *ret_before = normalized_slice(scan->span, MIN(consumed, start), start);
        *ret_id = token->id;
        scan->consumed = end;
        return budget_search(scan->budget, end - scan->searched, err);
    }
    *ret_before = normalized_slice(scan->span, scan->consumed, text.size);
    *ret_id = -1;
    return 0;
}
