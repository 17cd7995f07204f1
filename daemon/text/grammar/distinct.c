#include "text/grammar/distinct.h"

#include "base/json.h"

enum { BYTES_PER_STEP = 128 };

void distinct_done(struct distinct *distinct)
{
    buf_done(&distinct->text);
    table_done(&distinct->earlier);
}

/* The JSON string that ends just before `end`. A quote inside it follows a backslash, and its first one does not. */
static struct str string_before(const char *text, const char *end)
{
    const char *quote = end - 1;
    do
        quote = memrchr(text, '"', (size_t)(quote - text));
    while (quote[-1] == '\\');
    return (struct str){ quote, (size_t)(end - quote) };
}

/* The item before this one, or an empty text at the start of the array. */
static struct str item_before(const char *text, struct str item)
{
    const char *at = item.at - 1;
    while (*at != '"' && *at != '[')
        at--;
    return *at == '"' ? string_before(text, at + 1) : (struct str){ 0 };
}

/* The bytes that a JSON string stands for. They are borrowed from it, or from `room`. */
static struct str value_of(struct str item, struct buf *room, size_t *steps)
{
    *steps += 2 + item.size / BYTES_PER_STEP;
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
    while ((item = item_before(text, item)).size > 0) {
        struct str value = value_of(item, &room, &(size_t){ 0 });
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
    struct str item = string_before(text, text + accepted + more.size), value = value_of(item, &room, steps);
    while (item.at >= text + accepted) {
        if ((item = item_before(text, item)).size == 0)
            return true;
        if (str_equal(value, value_of(item, &other_room, steps)))
            return false;
    }
    cache_items_before(distinct, item);
    return table_find(&distinct->earlier, value.at, value.size) < 0;
}
