/* The filters that go through a sequence or a dict, and the methods of those. */
#include "text/jinja/builtin.h"
#include "text/jinja/casing.h"
#include "text/jinja/loop.h"
#include "text/jinja/member.h"
#include "text/jinja/print.h"
#include "text/jinja/value.h"

enum { KEEPS = 1, BY_ATTRIBUTE = 2 }; /* variants of select */
enum { KEYS, VALUES, PAIRS };         /* variants of a dict's view */

static struct list items_of(struct run *run, const struct call *call)
{
    struct list items = value_items(run, call->subject);
    run_charge(run, items.count);
    return items;
}

/* What the items are sorted or told apart by. */
static struct list keys_of(struct run *run, struct list items, struct value case_sensitive, struct value path)
{
    struct list keys = list_new(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        struct value key = member_at_path(run, items.at[i], path);
        if (key.kind == VALUE_STRING && !value_is_true(case_sensitive))
            key.text = casing_apply(run, key.text, CASING_LOWER);
        list_add(run, &keys, key);
    }
    return keys;
}

static struct value length(struct run *run, const struct call *call)
{
    return value_int((int64_t)value_length(run, call->subject));
}

static struct value to_list(struct run *run, const struct call *call)
{
    return value_list(VALUE_LIST, value_items(run, call->subject));
}

static struct value first(struct run *run, const struct call *call)
{
    struct value whole = call->subject;
    if (whole.kind == VALUE_STRING) /* the other characters need not be listed */
        whole = member_slice(run, whole, value_none(), value_int(1), value_none());
    struct list items = value_items(run, whole);
    if (whole.kind == VALUE_ITERATOR)
        *whole.remaining = list_slice(items, 1, items.count);
    return member_item(run, value_list(VALUE_LIST, items), value_int(0));
}

static struct value last(struct run *run, const struct call *call)
{
    struct value whole = call->subject;
    if (whole.kind == VALUE_ITERATOR)
        value_refuse(run, whole, "a sequence");
    if (whole.kind != VALUE_STRING)
        whole = value_list(VALUE_LIST, value_items(run, whole));
    return member_item(run, whole, value_int(-1));
}

static struct value reverse(struct run *run, const struct call *call)
{
    if (call->subject.kind == VALUE_STRING)
        return member_slice(run, call->subject, value_none(), value_none(), value_int(-1));
    struct list reversed = list_reversed(run, value_items(run, call->subject));
    return call->subject.kind == VALUE_ITERATOR ? value_list(VALUE_LIST, reversed) : value_iterator(run, reversed);
}

static struct value join(struct run *run, const struct call *call)
{
    struct text separator = call->argument[0].kind == VALUE_ABSENT ? text_of("") : print_str(run, call->argument[0]);
    struct text result = { 0 };
    struct list items = items_of(run, call);
    for (size_t i = 0; i < items.count; i++) {
        text_add(run, &result, i > 0 ? separator : text_of(""));
        text_add(run, &result, print_str(run, member_at_path(run, items.at[i], call->argument[1])));
    }
    return value_string(result);
}

static struct value sum(struct run *run, const struct call *call)
{
    struct value total = call->argument[1].kind == VALUE_ABSENT ? value_int(0) : call->argument[1];
    struct list items = items_of(run, call);
    for (size_t i = 0; i < items.count; i++)
        total = operator_apply(run, OP_ADD, total, member_at_path(run, items.at[i], call->argument[0]));
    return total;
}

static struct value extreme(struct run *run, const struct call *call)
{
    struct list items = items_of(run, call), keys = keys_of(run, items, call->argument[0], call->argument[1]);
    size_t best = 0;
    for (size_t i = 1; i < items.count; i++)
        if (value_order(run, keys.at[i], keys.at[best]) == (enum order)call->builtin->variant)
            best = i;
    return items.count > 0 ? items.at[best] : value_undefined(str_of(""));
}

static struct value sort(struct run *run, const struct call *call)
{
    struct value path = call->argument[2];
    if (path.kind == VALUE_STRING && text_find(run, path.text, text_of(","), SIDE_START) != NOT_FOUND)
        run_unsupported(run, "sorting by several attributes");
    struct list items = items_of(run, call), keys = keys_of(run, items, call->argument[1], path), wrapped = { 0 };
    /* Jinja puts each key in a list, so that keys which are equal need have no order. */
    for (size_t i = 0; i < keys.count; i++)
        list_add(run, &wrapped, value_list(VALUE_LIST, list_slice(keys, i, i + 1)));
    return value_list(VALUE_LIST, sort_by_keys(run, items, wrapped, value_is_true(call->argument[0])));
}

static struct value dictsort(struct run *run, const struct call *call)
{
    struct text by = call->argument[1].kind == VALUE_ABSENT ? text_of("key") : value_as_text(run, call->argument[1]);
    if (!text_is(by, "key") && !text_is(by, "value"))
        run_fail(run, "`dictsort` sorts by 'key' or by 'value'");
    struct list pairs = dict_pairs(run, value_as_dict(run, call->subject));
    struct list keys = keys_of(run, pairs, call->argument[0], value_int(text_is(by, "value")));
    return value_list(VALUE_LIST, sort_by_keys(run, pairs, keys, value_is_true(call->argument[2])));
}

static struct value unique(struct run *run, const struct call *call)
{
    struct list items = items_of(run, call), keys = keys_of(run, items, call->argument[0], call->argument[1]);
    struct dict firsts = { 0 };
    for (size_t i = 0; i < items.count; i++)
        if (!dict_find(run, &firsts, keys.at[i]))
            dict_set(run, &firsts, keys.at[i], items.at[i]);
    return value_iterator(run, firsts.values);
}

static struct value pairs(struct run *run, const struct call *call)
{
    if (call->subject.kind == VALUE_UNDEFINED)
        return value_iterator(run, (struct list){ 0 });
    return value_iterator(run, dict_pairs(run, value_as_dict(run, call->subject)));
}

/* Applies the filter or test that the call names in its argument `at`, with the arguments after that one. */
static struct value delegate(struct run *run, const struct call *call, size_t at, bool is_test, struct value item)
{
    struct str name = text_str(value_as_text(run, call->positional.at[at]));
    const struct builtin *builtin = is_test ? builtin_test(run, name) : builtin_filter(run, name);
    if (!builtin)
        builtin_refuse_unknown(run, is_test, name);
    struct call inner = { item, list_slice(call->positional, at + 1, call->positional.count), call->keywords };
    return builtin_call(run, builtin, &inner);
}

/* `select` and `map` take anything false, such as none, for empty. */
static struct list items_if_any(struct run *run, const struct call *call)
{
    return value_is_true(call->subject) ? items_of(run, call) : (struct list){ 0 };
}

static struct value select_items(struct run *run, const struct call *call)
{
    size_t paths = call->builtin->variant & BY_ATTRIBUTE ? 1 : 0;
    if (call->positional.count < paths)
        run_fail(run, "`%s` needs an attribute", call->builtin->name);
    struct list items = items_if_any(run, call), kept = { 0 };
    for (size_t i = 0; i < items.count; i++) {
        struct value verdict = paths ? member_at_path(run, items.at[i], call->positional.at[0]) : items.at[i];
        if (call->positional.count > paths)
            verdict = delegate(run, call, paths, true, verdict);
        if (value_is_true(verdict) == (call->builtin->variant & KEEPS))
            list_add(run, &kept, items.at[i]);
    }
    return value_iterator(run, kept);
}

static struct value mapped_attribute(struct run *run, const struct call *call, struct value item)
{
    const struct value *path = dict_find(run, &call->keywords, value_name(str_of("attribute")));
    const struct value *fallback = dict_find(run, &call->keywords, value_name(str_of("default")));
    if (!path)
        run_fail(run, "`map` needs a filter or an attribute");
    struct value member = member_at_path(run, item, *path);
    return member.kind == VALUE_UNDEFINED && fallback && value_is_given(*fallback) ? *fallback : member;
}

static struct value map(struct run *run, const struct call *call)
{
    struct list items = items_if_any(run, call), mapped = list_new(run, items.count);
    for (size_t i = 0; i < items.count; i++)
        list_add(run, &mapped,
                 call->positional.count > 0 ? delegate(run, call, 0, false, items.at[i])
                                            : mapped_attribute(run, call, items.at[i]));
    return value_iterator(run, mapped);
}

const struct builtin jinja_sequence_filters[] = {
    { "length", length },
    { "count", length },
    { "list", to_list },
    { "first", first },
    { "last", last },
    { "reverse", reverse },
    { "items", pairs },
    { "join", join, { "d", "attribute" } },
    { "sum", sum, { "attribute", "start" } },
    { "min", extreme, { "case_sensitive", "attribute" }, 0, ORDER_LESS },
    { "max", extreme, { "case_sensitive", "attribute" }, 0, ORDER_GREATER },
    { "sort", sort, { "reverse", "case_sensitive", "attribute" } },
    { "dictsort", dictsort, { "case_sensitive", "by", "reverse" } },
    { "unique", unique, { "case_sensitive", "attribute" } },
    { "select", select_items, .required = VARIADIC, .variant = KEEPS },
    { "reject", select_items, .required = VARIADIC },
    { "selectattr", select_items, .required = VARIADIC, .variant = KEEPS | BY_ATTRIBUTE },
    { "rejectattr", select_items, .required = VARIADIC, .variant = BY_ATTRIBUTE },
    { "map", map, .required = VARIADIC },
    { 0 },
};

static struct value index_of(struct run *run, const struct call *call)
{
    size_t index = list_find(run, call->subject.list, call->argument[0]);
    if (index == NOT_FOUND)
        run_fail(run, "`index` did not find its item");
    return value_int((int64_t)index);
}

static struct value count_equal(struct run *run, const struct call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->subject.list.count; i++)
        count += value_equal(run, call->subject.list.at[i], call->argument[0]);
    return value_int(count);
}

/* Neither the copy nor the original can change. */
static struct value copy(UNUSED struct run *run, const struct call *call)
{
    return call->subject;
}

const struct builtin jinja_list_methods[] = {
    { "index", index_of, { "value" }, 1 },
    { "count", count_equal, { "value" }, 1 },
    { "copy", copy },
    { "append", builtin_mutator, .required = VARIADIC },
    { "extend", builtin_mutator, .required = VARIADIC },
    { "insert", builtin_mutator, .required = VARIADIC },
    { "pop", builtin_mutator, .required = VARIADIC },
    { "remove", builtin_mutator, .required = VARIADIC },
    { 0 },
};

static struct value get(struct run *run, const struct call *call)
{
    const struct value *found = dict_find(run, call->subject.dict, call->argument[0]);
    return found ? *found : call->argument[1].kind == VALUE_ABSENT ? value_none() : call->argument[1];
}

static struct value view(struct run *run, const struct call *call)
{
    const struct dict *dict = call->subject.dict;
    int part = call->builtin->variant;
    return value_list(VALUE_VIEW, part == KEYS ? dict->keys : part == VALUES ? dict->values : dict_pairs(run, dict));
}

const struct builtin jinja_dict_methods[] = {
    { "get", get, { "key", "default" }, 1 },
    { "keys", view, .variant = KEYS },
    { "values", view, .variant = VALUES },
    { "items", view, .variant = PAIRS },
    { "copy", copy },
    { "clear", builtin_mutator, .required = VARIADIC },
    { "pop", builtin_mutator, .required = VARIADIC },
    { "popitem", builtin_mutator, .required = VARIADIC },
    { "setdefault", builtin_mutator, .required = VARIADIC },
    { "update", builtin_mutator, .required = VARIADIC },
    { 0 },
};

static struct value cycle(struct run *run, const struct call *call)
{
    if (call->positional.count == 0)
        run_fail(run, "`cycle` needs something to cycle through");
    return call->positional.at[call->subject.loop->index % call->positional.count];
}

const struct builtin jinja_loop_methods[] = {
    { "cycle", cycle, .required = VARIADIC },
    { 0 },
};
