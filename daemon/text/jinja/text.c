/* Some templates build the whole prompt with `ns.out = ns.out + piece`, which must not copy it each time. So a text is
 * a view of a store that has room at its ends. Only a view that reaches the edge of what is in use may grow into that
 * room, and no other view can see the new bytes. */
#include "text/jinja/text.h"

#include <utf8proc.h>

enum { MIN_ROOM = 48 };

struct text_store {
    size_t begin, end, capacity;
    char bytes[]; /* `capacity` of them, then as many marks */
};

static const char *marks_of(struct text text)
{
    return text.at + text.store->capacity;
}

bool text_is_literal(struct text text, size_t offset)
{
    return text.store ? marks_of(text)[offset] : text.literal;
}

bool text_has_literal(struct run *run, struct text text)
{
    run_charge(run, text.size / COPIED_PER_STEP);
    return text.store ? memchr(marks_of(text), true, text.size) != NULL : text.literal;
}

static void copy_marks(char *into, struct text text)
{
    if (text.store)
        memcpy(into, marks_of(text), text.size);
    else
        memset(into, text.literal, text.size);
}

void text_export(struct text text, struct buf *bytes, struct buf *marks)
{
    buf_add(bytes, text_str(text));
    buf_add(marks, text_str(text));
    copy_marks(marks->at + marks->size - text.size, text);
}

static void copy_into(struct run *run, struct text_store *store, size_t offset, struct text text)
{
    run_charge(run, 1 + text.size / COPIED_PER_STEP);
    memcpy(store->bytes + offset, text_str(text).at, text.size);
    copy_marks(store->bytes + store->capacity + offset, text);
}

static size_t room_at(struct text text, enum sides side)
{
    const struct text_store *store = text.store;
    if (!store)
        return 0;
    if (side == SIDE_START)
        return text.at == store->bytes + store->begin ? store->begin : 0;
    return text.at + text.size == store->bytes + store->end ? store->capacity - store->end : 0;
}

/* Most texts are joined to something once, so only one that is in a store already doubles. It keeps the room that it
 * has on its other side, in case it grows at both. */
static void make_room(struct run *run, struct text *text, enum sides side, size_t needed)
{
    if (room_at(*text, side) >= needed)
        return;
    size_t wanted = needed + MIN_ROOM + (text->store ? text->size : 0);
    size_t before = side == SIDE_START ? wanted : MIN(room_at(*text, SIDE_START), text->size);
    size_t after = side == SIDE_END ? wanted : MIN(room_at(*text, SIDE_END), text->size) + MIN_ROOM;
    size_t capacity = before + text->size + after;

    struct text_store *store = run_alloc(run, 1, sizeof *store + 2 * capacity);
    *store = (struct text_store){ before, before + text->size, capacity };
    copy_into(run, store, before, *text);
    text->at = store->bytes + before;
    text->store = store;
}

void text_add(struct run *run, struct text *text, struct text piece)
{
    if (piece.size == 0)
        return;
    make_room(run, text, SIDE_END, piece.size);
    copy_into(run, text->store, text->store->end, piece);
    text->store->end += piece.size;
    text->size += piece.size;
}

static void add_in_front(struct run *run, struct text *text, struct text piece)
{
    if (piece.size == 0)
        return;
    make_room(run, text, SIDE_START, piece.size);
    text->store->begin -= piece.size;
    copy_into(run, text->store, text->store->begin, piece);
    text->at -= piece.size;
    text->size += piece.size;
}

struct text text_concat(struct run *run, struct text left, struct text right)
{
    left.safe = right.safe = false;
    if (left.size >= right.size || room_at(left, SIDE_END) >= right.size) {
        text_add(run, &left, right);
        return left;
    }
    add_in_front(run, &right, left);
    return right;
}

void text_add_bytes(struct run *run, struct text *text, struct str piece, bool literal)
{
    text_add(run, text, text_borrow(piece, literal));
}

void text_add_ascii(struct run *run, struct text *text, const char *piece)
{
    text_add(run, text, text_of(piece));
}

void text_add_point(struct run *run, struct text *text, int32_t point, bool literal)
{
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(point, bytes);
    text_add_bytes(run, text, (struct str){ (const char *)bytes, size }, literal);
}

void text_add_repeated(struct run *run, struct text *text, struct text piece, int64_t times)
{
    if (times <= 0 || piece.size == 0)
        return;
    make_room(run, text, SIDE_END, (size_t)MIN(times, JINJA_MAX_MEMORY) * piece.size);
    for (int64_t i = 0; i < times; i++)
        text_add(run, text, piece);
}

struct text text_escape_html(struct run *run, struct text text)
{
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;",
    };
    if (text.safe)
        return text;
    run_charge(run, text.size / SCANNED_PER_STEP);
    struct text result = { .safe = true };
    size_t copied = 0;
    for (size_t at = 0; at < text.size; at++) {
        const char *entity = entities[(uint8_t)text.at[at]];
        if (!entity)
            continue;
        text_add(run, &result, text_slice(text, copied, at));
        text_add_bytes(run, &result, str_of(entity), text_is_literal(text, at));
        copied = at + 1;
    }
    text_add(run, &result, text_slice(text, copied, text.size));
    return result;
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

int32_t text_next(struct text text, size_t *offset)
{
    const uint8_t *at = (const uint8_t *)text_str(text).at + *offset;
    int32_t point = *at;
    ssize_t size = point < 0x80 ? 1 : utf8proc_iterate(at, (ssize_t)(text.size - *offset), &point);
    *offset += (size_t)MAX(size, 1);
    return point;
}

int32_t text_previous(struct text text, size_t *offset)
{
    do
        --*offset;
    while (*offset > 0 && !starts_character(text.at[*offset]));
    return text_next(text, &(size_t){ *offset });
}

size_t text_length(struct run *run, struct text text)
{
    run_charge(run, text.size / (4 * SCANNED_PER_STEP)); /* this loop has no branch */
    size_t length = 0;
    for (size_t at = 0; at < text.size; at++)
        length += starts_character(text.at[at]);
    return length;
}

size_t text_offset(struct run *run, struct text text, int64_t index)
{
    size_t start = index < 0 ? text.size : 0, offset = start;
    for (; index > 0 && offset < text.size; index--)
        text_next(text, &offset);
    for (; index < 0 && offset > 0; index++)
        text_previous(text, &offset);
    run_charge(run, (start ? start - offset : offset) / SCANNED_PER_STEP);
    return offset;
}

size_t text_find(struct run *run, struct text text, struct text part, enum sides from)
{
    if (part.size > text.size)
        return NOT_FOUND;
    if (from == SIDE_END) {
        size_t at = text.size - part.size;
        while (at != NOT_FOUND && text_compare(run, text_slice(text, at, at + part.size), part) != 0)
            at--;
        return at;
    }
    const char *start = text_str(text).at, *match = memmem(start, text.size, text_str(part).at, part.size);
    size_t at = match ? (size_t)(match - start) : NOT_FOUND, passed = MIN(at, text.size) + part.size;
    run_charge(run, 1 + passed / (part.size > 1 ? 2 * SCANNED_PER_STEP : COPIED_PER_STEP)); /* one byte is memchr() */
    return at;
}

int text_compare(struct run *run, struct text a, struct text b)
{
    size_t shared = MIN(a.size, b.size);
    run_charge(run, 1 + shared / COPIED_PER_STEP);
    int order = memcmp(text_str(a).at, text_str(b).at, shared);
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool point_is_space(int32_t point)
{
    if (point < 0xa0)
        return (point >= '\t' && point <= '\r') || (point >= 0x1c && point <= ' ') || point == 0x85;
    utf8proc_category_t category = utf8proc_category(point);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

static bool is_stripped(struct run *run, struct text character, const struct text *set)
{
    run_charge(run, 1);
    if (set)
        return text_find(run, *set, character, SIDE_START) != NOT_FOUND;
    return point_is_space(text_next(character, &(size_t){ 0 }));
}

struct text text_strip(struct run *run, struct text text, const struct text *set, enum sides sides)
{
    size_t begin = 0, end = text.size;
    for (size_t next = begin; sides & SIDE_START && begin < end; begin = next) {
        text_next(text, &next);
        if (!is_stripped(run, text_slice(text, begin, next), set))
            break;
    }
    for (size_t next = end; sides & SIDE_END && begin < end; end = next) {
        text_previous(text, &next);
        if (!is_stripped(run, text_slice(text, next, end), set))
            break;
    }
    return text_slice(text, begin, end);
}
