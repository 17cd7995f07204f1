#include "text/jinja/member.h"

#include "text/jinja/builtin.h"
#include "text/jinja/loop.h"

static bool has_indexes(struct value value)
{
    return value.kind >= VALUE_STRING && value.kind <= VALUE_RANGE;
}

static struct value find_in_dict(struct run *run, const struct dict *dict, struct value key)
{
    const struct value *found = dict_find(run, dict, key);
    return found ? *found : (struct value){ VALUE_ABSENT };
}

static struct value find_character(struct run *run, struct text text, int64_t index)
{
    size_t begin = text_offset(run, text, index);
    size_t end = index == -1 ? text.size : text_offset(run, text, index + (index < INT64_MAX));
    return begin < end ? value_string(text_slice(text, begin, end)) : (struct value){ VALUE_ABSENT };
}

static struct value find_item(struct run *run, struct value owner, struct value key)
{
    if (owner.kind == VALUE_UNDEFINED)
        value_refuse(run, owner, "something with members");
    if (owner.kind == VALUE_DICT)
        return find_in_dict(run, owner.dict, key);
    if (!has_indexes(owner) || !value_is_integer(key))
        return (struct value){ VALUE_ABSENT };
    if (owner.kind == VALUE_STRING)
        return find_character(run, owner.text, key.integer);
    size_t index = (size_t)key.integer + (key.integer < 0 ? owner.list.count : 0);
    return index < owner.list.count ? owner.list.at[index] : (struct value){ VALUE_ABSENT };
}

static struct value find_attribute(struct run *run, struct value owner, struct str name)
{
    if (owner.kind == VALUE_NAMESPACE)
        return find_in_dict(run, owner.dict, value_name(name));
    const struct builtin *method = builtin_method(run, owner, name);
    if (!method)
        return owner.kind == VALUE_LOOP ? loop_attribute(run, owner.loop, name) : (struct value){ VALUE_ABSENT };
    if (method->function == builtin_mutator) /* the sandbox hides these, and with them an item of the same name */
        return value_undefined(name);
    struct value *held = run_alloc(run, 1, sizeof *held);
    *held = owner;
    return (struct value){ VALUE_BUILTIN, .builtin = method, .owner = held };
}

struct value member_attribute(struct run *run, struct value owner, struct str name)
{
    struct value found = find_attribute(run, owner, name);
    if (found.kind == VALUE_ABSENT)
        found = find_item(run, owner, value_name(name));
    return found.kind == VALUE_ABSENT ? value_undefined(name) : found;
}

struct value member_item(struct run *run, struct value owner, struct value key)
{
    struct str name = key.kind == VALUE_STRING ? text_str(key.text) : str_of("");
    struct value found = find_item(run, owner, key);
    if (found.kind == VALUE_ABSENT && key.kind == VALUE_STRING)
        found = find_attribute(run, owner, name);
    return found.kind == VALUE_ABSENT ? value_undefined(name) : found;
}

/* As Python's slice.indices(). */
static int64_t resolve_bound(struct run *run, struct value bound, int64_t count, int64_t step, bool is_start)
{
    int64_t lowest = step < 0 ? -1 : 0, highest = lowest + count;
    if (!value_is_given(bound))
        return is_start == (step > 0) ? lowest : highest;
    int64_t index = value_as_integer(run, bound);
    return index < 0 ? MAX(index + count, lowest) : MIN(index, highest);
}

static struct list slice_list(struct run *run, struct list list, struct value start, struct value stop, int64_t step)
{
    int64_t count = (int64_t)list.count;
    int64_t begin = resolve_bound(run, start, count, step, true), end = resolve_bound(run, stop, count, step, false);
    if (step == 1)
        return list_slice(list, (size_t)begin, (size_t)end);
    step = MIN(MAX(step, -count - 1), count + 1);
    struct list slice = list_new(run, (size_t)MAX((end - begin) / step + 1, 0));
    for (int64_t i = begin; step > 0 ? i < end : i > end; i += step)
        list_add(run, &slice, list.at[i]);
    return slice;
}

static struct text slice_text(struct run *run, struct text text, struct value start, struct value stop, int64_t step)
{
    if (step == 1) {
        size_t begin = value_is_given(start) ? text_offset(run, text, value_as_integer(run, start)) : 0;
        size_t end = value_is_given(stop) ? text_offset(run, text, value_as_integer(run, stop)) : text.size;
        return text_slice(text, begin, MAX(begin, end));
    }
    struct list characters = slice_list(run, value_items(run, value_string(text)), start, stop, step);
    struct text slice = { .safe = text.safe };
    for (size_t i = 0; i < characters.count; i++)
        text_add(run, &slice, characters.at[i].text);
    return slice;
}

struct value member_slice(struct run *run, struct value owner, struct value start, struct value stop, struct value step)
{
    if (!has_indexes(owner))
        value_refuse(run, owner, "something to slice");
    int64_t stride = value_is_given(step) ? value_as_integer(run, step) : 1;
    if (stride == 0)
        run_fail(run, "the step of a slice is zero");
    if (owner.kind == VALUE_STRING)
        return value_string(slice_text(run, owner.text, start, stop, stride));
    return value_list(owner.kind, slice_list(run, owner.list, start, stop, stride));
}

static struct value key_of_segment(struct text segment)
{
    int64_t index = 0;
    for (size_t i = 0; i < segment.size; i++) {
        if (segment.at[i] < '0' || segment.at[i] > '9' || index > INT32_MAX)
            return value_string(segment);
        index = 10 * index + (segment.at[i] - '0');
    }
    return segment.size > 0 ? value_int(index) : value_string(segment);
}

struct value member_at_path(struct run *run, struct value owner, struct value path)
{
    if (path.kind != VALUE_STRING)
        return value_is_given(path) ? member_item(run, owner, path) : owner;
    for (struct text rest = path.text;;) {
        size_t dot = text_find(run, rest, text_of("."), SIDE_START);
        owner = member_item(run, owner, key_of_segment(text_slice(rest, 0, MIN(dot, rest.size))));
        if (dot == NOT_FOUND)
            return owner;
        rest = text_slice(rest, dot + 1, rest.size);
    }
}
