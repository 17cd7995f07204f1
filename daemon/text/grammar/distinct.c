#include "text/grammar/distinct.h"

#include "base/json.h"
#include "text/parse/scan.h"

enum { BYTES_PER_STEP = 128 };

void distinct_done(struct distinct *distinct)
{
    buf_done(&distinct->text);
    table_done(&distinct->earlier);
}

static bool has_own_quote_before(const struct distinct *distinct, const char *end)
{
    struct str quote = distinct->own_quote;
    return quote.size > 0 && (size_t)(end - distinct->text.at) >= quote.size &&
           memcmp(end - quote.size, quote.at, quote.size) == 0;
}

/* The string that ends just before `end`. A quote inside one of JSON's follows a backslash, and its first does not. */
static struct str string_before(const struct distinct *distinct, const char *end)
{
    const char *text = distinct->text.at, *quote = end - 1;
    if (has_own_quote_before(distinct, end)) {
        const char *start = end - distinct->own_quote.size;
        while (start > text && !has_own_quote_before(distinct, start))
            start--;
        start = start > text ? start - distinct->own_quote.size : text;
        return (struct str){ start, (size_t)(end - start) };
    }
    do
        quote = memrchr(text, '"', (size_t)(quote - text));
    while (quote[-1] == '\\');
    return (struct str){ quote, (size_t)(end - quote) };
}

/* The item before this one, or an empty text at the start of the array. */
static struct str item_before(const struct distinct *distinct, struct str item)
{
    const char *end = item.at;
    while (end > distinct->text.at && (is_space(end[-1]) || end[-1] == ','))
        end--;
    return memchr(end, ',', (size_t)(item.at - end)) ? string_before(distinct, end) : (struct str){ 0 };
}

/* The bytes that a string stands for. They are borrowed from it, or from `room`. */
static struct str value_of(const struct distinct *distinct, struct str item, struct buf *room, size_t *steps)
{
    *steps += 2 + item.size / BYTES_PER_STEP;
    size_t quote = distinct->own_quote.size;
    if (has_own_quote_before(distinct, item.at + item.size) && item.size >= 2 * quote)
        return (struct str){ item.at + quote, item.size - 2 * quote };
    if (!memchr(item.at, '\\', item.size))
        return (struct str){ item.at + 1, item.size - 2 };
    *steps += 16 + item.size / 16;
    AUTO_FREE char *text = xstrndup(item.at, item.size);
    AUTO(json_object) *string = json_tokener_parse(text);
    room->size = 0;
    buf_add(room, json_str(string));
    return buf_str(room);
}

/* Each token of the vocabulary is tried after the same items, so those are read once. */
static void cache_items_before(struct distinct *distinct, struct str item)
{
    const char *text = distinct->text.at;
    if (distinct->cached_item == (size_t)(item.at - text))
        return;
    distinct->cached_item = (size_t)(item.at - text);
    table_done(&distinct->earlier);
    AUTO_BUF struct buf room = { 0 };
    while ((item = item_before(distinct, item)).size > 0) {
        struct str value = value_of(distinct, item, &room, &(size_t){ 0 });
        table_add(&distinct->earlier, value.at, value.size);
    }
}

bool distinct_is_new(struct distinct *distinct, struct str more, size_t *steps)
{
    size_t accepted = distinct->text.size;
    buf_add(&distinct->text, more);
    distinct->text.size = accepted;
    const char *text = distinct->text.at;
    AUTO_BUF struct buf room = { 0 };
    AUTO_BUF struct buf other_room = { 0 };
    struct str item = string_before(distinct, text + accepted + more.size),
               value = value_of(distinct, item, &room, steps);
    while (item.at >= text + accepted) {
        if ((item = item_before(distinct, item)).size == 0)
            return true;
        if (str_equal(value, value_of(distinct, item, &other_room, steps)))
            return false;
    }
    cache_items_before(distinct, item);
    return table_find(&distinct->earlier, value.at, value.size) < 0;
}
