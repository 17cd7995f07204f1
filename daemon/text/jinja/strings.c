/* The methods of a string, and the filters that do the same to any value as it prints. */
#include "text/jinja/builtin.h"
#include "text/jinja/casing.h"
#include "text/jinja/format.h"
#include "text/jinja/member.h"
#include "text/jinja/print.h"

/* A count that is negative or left out has no limit. */
static size_t limit_of(struct run *run, const struct call *call, size_t index)
{
    return (size_t)call_integer(run, call, index, -1);
}

/* What a safe string makes of one that is put into it. */
static struct text fit_for(struct run *run, struct text host, struct value guest)
{
    return host.safe ? text_escape_html(run, print_str(run, guest)) : value_as_text(run, guest);
}

static struct value strip(struct run *run, const struct call *call)
{
    bool has_set = value_is_given(call->argument[0]);
    struct text set = has_set ? value_as_text(run, call->argument[0]) : text_of("");
    return value_string(text_strip(run, print_str(run, call->subject), has_set ? &set : NULL, call->builtin->variant));
}

static struct value change_case(struct run *run, const struct call *call)
{
    return value_string(casing_apply(run, print_str(run, call->subject), call->builtin->variant));
}

static bool has_affix(struct run *run, struct text text, struct text affix, enum sides side)
{
    size_t begin = side == SIDE_START ? 0 : text.size - affix.size;
    return affix.size <= text.size && text_compare(run, text_slice(text, begin, begin + affix.size), affix) == 0;
}

static struct value has_any_affix(struct run *run, const struct call *call)
{
    struct value wanted = call->argument[0];
    struct list affixes = wanted.kind == VALUE_TUPLE ? wanted.list : (struct list){ &wanted, 1, 1 };
    run_charge(run, affixes.count);
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(run, call->subject.text, value_as_text(run, affixes.at[i]), call->builtin->variant))
            return value_bool(true);
    return value_bool(false);
}

/* Takes `size` bytes off one side of *text, and returns them. */
static struct text cut(struct text *text, size_t size, enum sides side)
{
    size_t at = side == SIDE_START ? size : text->size - size;
    struct text head = text_slice(*text, 0, at), tail = text_slice(*text, at, text->size);
    *text = side == SIDE_START ? tail : head;
    return side == SIDE_START ? head : tail;
}

static struct value remove_affix(struct run *run, const struct call *call)
{
    struct text text = call->subject.text, affix = value_as_text(run, call->argument[0]);
    if (has_affix(run, text, affix, call->builtin->variant))
        cut(&text, affix.size, call->builtin->variant);
    return value_string(text);
}

static struct list split_at(struct run *run, struct text rest, struct text separator, size_t limit, enum sides side)
{
    struct list parts = { 0 };
    for (size_t at; parts.count < limit && (at = text_find(run, rest, separator, side)) != NOT_FOUND;) {
        list_add(run, &parts,
                 value_string(cut(&rest, side == SIDE_START ? at : rest.size - at - separator.size, side)));
        cut(&rest, separator.size, side);
    }
    list_add(run, &parts, value_string(rest));
    return parts;
}

static size_t word_size(struct run *run, struct text text, enum sides side)
{
    size_t size = 0;
    for (size_t at = side == SIDE_START ? 0 : text.size; size < text.size;) {
        if (point_is_space(side == SIDE_START ? text_next(text, &at) : text_previous(text, &at)))
            break;
        size = side == SIDE_START ? at : text.size - at;
    }
    run_charge(run, size / SCANNED_PER_STEP);
    return size;
}

static struct list split_words(struct run *run, struct text rest, size_t limit, enum sides side)
{
    struct list words = { 0 };
    while ((rest = text_strip(run, rest, NULL, side)).size > 0)
        list_add(run, &words,
                 value_string(cut(&rest, words.count < limit ? word_size(run, rest, side) : rest.size, side)));
    return words;
}

static struct value split(struct run *run, const struct call *call)
{
    enum sides side = call->builtin->variant;
    struct list parts;
    if (value_is_given(call->argument[0])) {
        struct text separator = value_as_text(run, call->argument[0]);
        if (separator.size == 0)
            run_fail(run, "the separator to split at is empty");
        parts = split_at(run, call->subject.text, separator, limit_of(run, call, 1), side);
    } else {
        parts = split_words(run, call->subject.text, limit_of(run, call, 1), side);
    }
    return value_list(VALUE_LIST, side == SIDE_START ? parts : list_reversed(run, parts));
}

static bool ends_line(int32_t point)
{
    return (point >= '\n' && point <= '\r') || (point >= 0x1c && point <= 0x1e) || point == 0x85 || point == 0x2028 ||
           point == 0x2029;
}

static struct list lines_of(struct run *run, struct text text, bool keep_ends)
{
    struct list lines = { 0 };
    size_t begin = 0;
    run_charge(run, text.size / SCANNED_PER_STEP);
    for (size_t at = 0, next = 0; at < text.size; at = next) {
        int32_t point = text_next(text, &next);
        if (!ends_line(point))
            continue;
        next += point == '\r' && next < text.size && text.at[next] == '\n';
        list_add(run, &lines, value_string(text_slice(text, begin, keep_ends ? next : at)));
        begin = next;
    }
    if (begin < text.size)
        list_add(run, &lines, value_string(text_slice(text, begin, text.size)));
    return lines;
}

static struct value splitlines(struct run *run, const struct call *call)
{
    return value_list(VALUE_LIST, lines_of(run, call->subject.text, value_is_true(call->argument[0])));
}

static struct value indent(struct run *run, const struct call *call)
{
    struct text text = value_as_text(run, call->subject), margin = { 0 }, result = { .safe = text.safe };
    if (call->argument[0].kind == VALUE_STRING)
        margin = call->argument[0].text;
    else
        text_add_repeated(run, &margin, text_of(" "), call_integer(run, call, 0, 4));
    bool first = value_is_true(call->argument[1]), blank = value_is_true(call->argument[2]);

    struct list lines = lines_of(run, text_concat(run, text, text_of("\n")), false);
    for (size_t i = 0; i < lines.count; i++) {
        text_add_ascii(run, &result, i > 0 ? "\n" : "");
        if (i == 0 ? first : blank || lines.at[i].text.size > 0)
            text_add(run, &result, margin);
        text_add(run, &result, lines.at[i].text);
    }
    return value_string(result);
}

static struct text replace(struct run *run, struct text rest, struct text old, struct text new, size_t limit)
{
    struct text result = { 0 };
    for (size_t count = 0; count < limit; count++) {
        /* The empty string matches at the start, and after each character. */
        size_t at = old.size > 0 ? text_find(run, rest, old, SIDE_START) : text_offset(run, rest, count > 0);
        if (at == NOT_FOUND || (old.size == 0 && count > 0 && at == 0))
            break;
        text_add(run, &result, cut(&rest, at, SIDE_START));
        text_add(run, &result, new);
        cut(&rest, old.size, SIDE_START);
    }
    return text_concat(run, result, rest);
}

static struct value replace_method(struct run *run, const struct call *call)
{
    struct text text = call->subject.text, old = value_as_text(run, call->argument[0]);
    struct text result = replace(run, text, old, fit_for(run, text, call->argument[1]), limit_of(run, call, 2));
    result.safe = text.safe;
    return value_string(result);
}

static struct value replace_filter(struct run *run, const struct call *call)
{
    struct text old = print_str(run, call->argument[0]), new = print_str(run, call->argument[1]);
    return value_string(replace(run, print_str(run, call->subject), old, new, limit_of(run, call, 2)));
}

/* In characters; -1 if the part is not there. */
static struct value find(struct run *run, const struct call *call)
{
    struct text text = call->subject.text, part = value_as_text(run, call->argument[0]);
    int64_t start = call_integer(run, call, 1, 0);
    struct text span = member_slice(run, call->subject, call->argument[1], call->argument[2], value_none()).text;
    if (part.size == 0 && (start > 0 || value_is_given(call->argument[2])))
        run_unsupported(run, "looking for the empty string between bounds");
    size_t at = text_find(run, span, part, call->builtin->variant);
    if (at == NOT_FOUND)
        return value_int(-1);
    return value_int((int64_t)text_length(run, text_slice(text, 0, text_offset(run, text, start) + at)));
}

static struct value find_or_fail(struct run *run, const struct call *call)
{
    struct value index = find(run, call);
    if (index.integer < 0)
        run_fail(run, "`%s` did not find its substring", call->builtin->name);
    return index;
}

static struct value count(struct run *run, const struct call *call)
{
    struct text rest = call->subject.text, part = value_as_text(run, call->argument[0]);
    if (part.size == 0)
        return value_int((int64_t)text_length(run, rest) + 1);
    int64_t matches = 0;
    for (size_t at; (at = text_find(run, rest, part, SIDE_START)) != NOT_FOUND; matches++)
        cut(&rest, at + part.size, SIDE_START);
    return value_int(matches);
}

static struct value join_method(struct run *run, const struct call *call)
{
    struct text separator = call->subject.text, result = { .safe = separator.safe };
    struct list items = value_items(run, call->argument[0]);
    run_charge(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        text_add(run, &result, i > 0 ? separator : text_of(""));
        text_add(run, &result, fit_for(run, separator, items.at[i]));
    }
    return value_string(result);
}

static struct value format_method(struct run *run, const struct call *call)
{
    return value_string(format_braces(run, call->subject.text, call->positional, &call->keywords));
}

static struct value format_filter(struct run *run, const struct call *call)
{
    if (call->keywords.keys.count > 0)
        run_unsupported(run, "the filter `format` with keyword arguments");
    return value_string(format_percent(run, print_str(run, call->subject), value_list(VALUE_TUPLE, call->positional)));
}

static struct value string(struct run *run, const struct call *call)
{
    return value_string(print_str(run, call->subject));
}

static struct value safe(struct run *run, const struct call *call)
{
    struct text text = print_str(run, call->subject);
    text.safe = true;
    return value_string(text);
}

static struct value escape(struct run *run, const struct call *call)
{
    return value_string(text_escape_html(run, print_str(run, call->subject)));
}

const struct builtin jinja_string_methods[] = {
    { "startswith", has_any_affix, { "prefix" }, 1, SIDE_START },
    { "endswith", has_any_affix, { "suffix" }, 1, SIDE_END },
    { "removeprefix", remove_affix, { "prefix" }, 1, SIDE_START },
    { "removesuffix", remove_affix, { "suffix" }, 1, SIDE_END },
    { "strip", strip, { "chars" }, 0, SIDE_BOTH },
    { "lstrip", strip, { "chars" }, 0, SIDE_START },
    { "rstrip", strip, { "chars" }, 0, SIDE_END },
    { "split", split, { "sep", "maxsplit" }, 0, SIDE_START },
    { "rsplit", split, { "sep", "maxsplit" }, 0, SIDE_END },
    { "splitlines", splitlines, { "keepends" } },
    { "replace", replace_method, { "old", "new", "count" }, 2 },
    { "find", find, { "sub", "start", "end" }, 1, SIDE_START },
    { "rfind", find, { "sub", "start", "end" }, 1, SIDE_END },
    { "index", find_or_fail, { "sub", "start", "end" }, 1, SIDE_START },
    { "rindex", find_or_fail, { "sub", "start", "end" }, 1, SIDE_END },
    { "count", count, { "sub" }, 1 },
    { "join", join_method, { "iterable" }, 1 },
    { "format", format_method, .required = VARIADIC },
    { "lower", change_case, .variant = CASING_LOWER },
    { "upper", change_case, .variant = CASING_UPPER },
    { "capitalize", change_case, .variant = CASING_CAPITALIZE },
    { "title", change_case, .variant = CASING_TITLE_METHOD },
    { 0 },
};

const struct builtin jinja_string_filters[] = {
    { "string", string },
    { "safe", safe },
    { "escape", escape },
    { "e", escape },
    { "trim", strip, { "chars" }, 0, SIDE_BOTH },
    { "replace", replace_filter, { "old", "new", "count" }, 2 },
    { "indent", indent, { "width", "first", "blank" } },
    { "format", format_filter, .required = VARIADIC },
    { "lower", change_case, .variant = CASING_LOWER },
    { "upper", change_case, .variant = CASING_UPPER },
    { "capitalize", change_case, .variant = CASING_CAPITALIZE },
    { "title", change_case, .variant = CASING_TITLE_FILTER },
    { 0 },
};
