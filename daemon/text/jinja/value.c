#include "text/jinja/value.h"

struct value value_iterator(struct run *run, struct list items)
{
    struct list *remaining = run_alloc(run, 1, sizeof *remaining);
    *remaining = items;
    return (struct value){ VALUE_ITERATOR, .remaining = remaining };
}

struct value value_dict(struct run *run, enum value_kind kind, struct dict dict)
{
    struct dict *held = run_alloc(run, 1, sizeof *held);
    *held = dict;
    return (struct value){ kind, .dict = held };
}

bool value_is_true(struct value value)
{
    if (value_is_number(value))
        return value.kind == VALUE_FLOAT ? value.real != 0 : value.integer != 0;
    if (value_has_list(value))
        return value.list.count > 0;
    if (value.kind == VALUE_STRING)
        return value.text.size > 0;
    if (value.kind == VALUE_DICT)
        return value.dict->keys.count > 0;
    return value.kind > VALUE_NONE;
}

static bool value_is_iterable(struct value value)
{
    return value.kind == VALUE_UNDEFINED || (value.kind >= VALUE_STRING && value.kind <= VALUE_DICT);
}

const char *value_type(struct value value)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",   [VALUE_UNDEFINED] = "undefined",
        [VALUE_NONE] = "none",        [VALUE_BOOL] = "bool",
        [VALUE_INT] = "int",          [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "str",       [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",      [VALUE_RANGE] = "range",
        [VALUE_VIEW] = "dict view",   [VALUE_ITERATOR] = "generator",
        [VALUE_DICT] = "dict",        [VALUE_NAMESPACE] = "namespace",
        [VALUE_LOOP] = "loop",        [VALUE_MACRO] = "macro",
        [VALUE_BUILTIN] = "function",
    };
    return names[value.kind];
}

void value_refuse(struct run *run, struct value value, const char *wanted)
{
    if (value.kind == VALUE_UNDEFINED && value.missing.size > 0)
        run_fail(run, "'%.*s' is undefined", STR_ARGS(value.missing));
    if (value.kind == VALUE_LOOP)
        run_unsupported(run, "using `loop` as %s", wanted);
    run_fail(run, "expected %s, not %s", wanted, value_type(value));
}

int64_t value_as_integer(struct run *run, struct value value)
{
    if (!value_is_integer(value))
        value_refuse(run, value, "an integer");
    return value.integer;
}

double value_as_real(struct run *run, struct value value)
{
    if (!value_is_number(value))
        value_refuse(run, value, "a number");
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

struct text value_as_text(struct run *run, struct value value)
{
    if (value.kind != VALUE_STRING)
        value_refuse(run, value, "a string");
    return value.text;
}

const struct dict *value_as_dict(struct run *run, struct value value)
{
    if (value.kind != VALUE_DICT)
        value_refuse(run, value, "a dict");
    return value.dict;
}

size_t value_length(struct run *run, struct value value)
{
    if (value.kind == VALUE_STRING)
        return text_length(run, value.text);
    if (!value_is_iterable(value) || value.kind == VALUE_ITERATOR)
        value_refuse(run, value, "something with a length");
    return value_items(run, value).count;
}

static struct list characters_of(struct run *run, struct text text)
{
    struct list characters = list_new(run, text_length(run, text));
    text.safe = false;
    for (size_t begin = 0, end = 0; begin < text.size; begin = end) {
        text_next(text, &end);
        list_add(run, &characters, value_string(text_slice(text, begin, end)));
    }
    return characters;
}

struct list value_items(struct run *run, struct value value)
{
    if (!value_is_iterable(value))
        value_refuse(run, value, "something to loop over");
    if (value_has_list(value))
        return value.list;
    if (value.kind == VALUE_STRING)
        return characters_of(run, value.text);
    if (value.kind == VALUE_DICT)
        return value.dict->keys;
    struct list items = { 0 };
    if (value.kind == VALUE_ITERATOR) {
        items = *value.remaining;
        *value.remaining = (struct list){ 0 };
    }
    return items;
}

/* The index of the first items that differ, or else the length of the shorter list. */
static size_t first_difference(struct run *run, struct list a, struct list b)
{
    size_t i = 0;
    run_enter(run);
    while (i < a.count && i < b.count && value_equal(run, a.at[i], b.at[i]))
        i++;
    run_leave(run);
    return i;
}

static bool dicts_equal(struct run *run, const struct dict *a, const struct dict *b)
{
    bool equal = a->keys.count == b->keys.count;
    run_enter(run);
    for (size_t i = 0; equal && a != b && i < a->keys.count; i++) {
        const struct value *other = dict_find(run, b, a->keys.at[i]);
        equal = other && value_equal(run, a->values.at[i], *other);
    }
    run_leave(run);
    return equal;
}

bool value_equal(struct run *run, struct value a, struct value b)
{
    run_charge(run, 1);
    if (value_is_number(a) && value_is_number(b))
        return value_order(run, a, b) == ORDER_EQUAL;
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_STRING:
        return a.text.size == b.text.size && text_compare(run, a.text, b.text) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return a.list.count == b.list.count && first_difference(run, a.list, b.list) == a.list.count;
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    case VALUE_NAMESPACE:
        return a.dict == b.dict;
    default:
        run_unsupported(run, "comparing one %s with another", value_type(a));
    }
}

/* A long double holds any integer and any double exactly. */
static enum order order_of(long double a, long double b)
{
    return a < b ? ORDER_LESS : a > b ? ORDER_GREATER : a == b ? ORDER_EQUAL : ORDER_NONE;
}

static long double exact(struct value number)
{
    return number.kind == VALUE_FLOAT ? (long double)number.real : (long double)number.integer;
}

enum order value_order(struct run *run, struct value a, struct value b)
{
    if (value_is_number(a) && value_is_number(b))
        return order_of(exact(a), exact(b));
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING)
        return order_of(text_compare(run, a.text, b.text), 0);
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        value_refuse(run, a.kind == VALUE_UNDEFINED ? a : b, "something to compare");
    if (a.kind != b.kind || (a.kind != VALUE_LIST && a.kind != VALUE_TUPLE))
        run_fail(run, "cannot compare %s with %s", value_type(a), value_type(b));

    size_t i = first_difference(run, a.list, b.list);
    if (i == a.list.count || i == b.list.count)
        return order_of(a.list.count, b.list.count);
    run_enter(run);
    enum order order = value_order(run, a.list.at[i], b.list.at[i]);
    run_leave(run);
    return order;
}

struct list list_new(struct run *run, size_t capacity)
{
    return (struct list){ run_alloc(run, capacity, sizeof(struct value)), 0, capacity };
}

/* A list grows in place unless one that shares its items got there first, so `ns.all = ns.all + [x]` stays linear. */
static void make_room(struct run *run, struct list *list, size_t more)
{
    if (more <= list->capacity - list->count && list->at[list->count].kind == VALUE_ABSENT)
        return;
    struct list old = *list;
    *list = list_new(run, MAX(old.count + more, MAX(2 * old.count, 2)));
    run_charge(run, old.count);
    for (; list->count < old.count; list->count++)
        list->at[list->count] = old.at[list->count];
}

void list_add(struct run *run, struct list *list, struct value item)
{
    run_charge(run, 1);
    make_room(run, list, 1);
    list->at[list->count++] = item;
}

void list_add_all(struct run *run, struct list *list, struct list items)
{
    if (items.count > 0)
        make_room(run, list, items.count);
    for (size_t i = 0; i < items.count; i++)
        list_add(run, list, items.at[i]);
}

/* Each use of a variable or a member ends up here, and nearly all the names that it passes differ in size. */
static size_t find_string(struct run *run, struct list list, struct text text)
{
    size_t i = 0;
    for (; i < list.count; i++) {
        const struct value *item = &list.at[i];
        if (item->kind == VALUE_STRING && item->text.size == text.size && text_compare(run, item->text, text) == 0)
            break;
    }
    run_charge(run, i / 8);
    return i < list.count ? i : NOT_FOUND;
}

size_t list_find(struct run *run, struct list list, struct value item)
{
    if (item.kind == VALUE_STRING)
        return find_string(run, list, item.text);
    for (size_t i = 0; i < list.count; i++)
        if (value_equal(run, list.at[i], item))
            return i;
    return NOT_FOUND;
}

struct list list_reversed(struct run *run, struct list list)
{
    struct list reversed = list_new(run, list.count);
    for (size_t i = list.count; i > 0; i--)
        list_add(run, &reversed, list.at[i - 1]);
    return reversed;
}

struct value *dict_find(struct run *run, const struct dict *dict, struct value key)
{
    size_t i = list_find(run, dict->keys, key);
    return i == NOT_FOUND ? NULL : &dict->values.at[i];
}

void dict_set(struct run *run, struct dict *dict, struct value key, struct value value)
{
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        value_refuse(run, key, "a key");
    struct value *old = dict_find(run, dict, key);
    if (old) {
        *old = value;
        return;
    }
    list_add(run, &dict->keys, key);
    list_add(run, &dict->values, value);
}

struct list dict_pairs(struct run *run, const struct dict *dict)
{
    struct list pairs = list_new(run, dict->keys.count);
    for (size_t i = 0; i < dict->keys.count; i++) {
        struct list pair = list_new(run, 2);
        list_add(run, &pair, dict->keys.at[i]);
        list_add(run, &pair, dict->values.at[i]);
        list_add(run, &pairs, value_list(VALUE_TUPLE, pair));
    }
    return pairs;
}
