/* The global functions: Jinja's, and the two that transformers adds. */
#include "text/jinja/builtin.h"
#include "text/jinja/print.h"

enum { MAX_RANGE = 100000 }; /* the sandbox's own limit */

static struct value range(struct run *run, const struct call *call)
{
    bool has_start = call->argument[1].kind != VALUE_ABSENT;
    int64_t start = has_start ? value_as_integer(run, call->argument[0]) : 0;
    int64_t stop = value_as_integer(run, call->argument[has_start]), step = call_integer(run, call, 2, 1);
    if (step == 0)
        run_fail(run, "the step of a range is zero");
    __int128 count = MAX(((__int128)stop - start + step - (step > 0 ? 1 : -1)) / step, 0);
    if (count > MAX_RANGE)
        run_fail(run, "a range is longer than the limit of %d", MAX_RANGE);

    struct list numbers = list_new(run, (size_t)count);
    for (__int128 i = 0; i < count; i++)
        list_add(run, &numbers, value_int((int64_t)(start + i * step)));
    return value_list(VALUE_RANGE, numbers);
}

static void add_pairs(struct run *run, struct dict *dict, struct list pairs)
{
    for (size_t i = 0; i < pairs.count; i++) {
        struct list pair = value_items(run, pairs.at[i]);
        if (pair.count != 2)
            run_fail(run, "a dict is made of pairs");
        dict_set(run, dict, pair.at[0], pair.at[1]);
    }
}

static struct value make_dict(struct run *run, const struct call *call)
{
    if (call->positional.count == 0)
        return value_dict(run, call->builtin->variant, call->keywords);
    struct value base = call->positional.at[0];
    if (call->positional.count > 1 || base.kind == VALUE_UNDEFINED)
        value_refuse(run, base, "one dict or list of pairs");
    struct dict dict = { 0 };
    add_pairs(run, &dict, base.kind == VALUE_DICT ? dict_pairs(run, base.dict) : value_items(run, base));
    add_pairs(run, &dict, dict_pairs(run, &call->keywords));
    return value_dict(run, call->builtin->variant, dict);
}

static struct value raise_exception(struct run *run, const struct call *call)
{
    struct str message = text_str(print_str(run, call->argument[0]));
    run_fail(run, "%.*s", STR_ARGS(message));
}

/* One directive at a time, since the format is the template's and strftime() has no bound of its own on a width. */
static size_t add_directive(struct run *run, struct text *out, struct text rest, const struct tm *now)
{
    size_t size = MIN(rest.size > 1 && rest.at[1] == '-' ? 3 : 2, rest.size);
    char directive[4] = { 0 }, spelt[64] = "";
    memcpy(directive, rest.at, size);
    char letter = directive[size - 1];
    if (!letter || !strchr("aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyYzZ%", letter))
        run_unsupported(run, "the date format `%s`", directive);
    run_charge(run, 100);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    if (letter != 'z' && letter != 'Z') /* datetime.now() has no zone */
        spelt[strftime(spelt, sizeof spelt, directive, now)] = 0;
#pragma GCC diagnostic pop
    text_add_bytes(run, out, str_of(spelt), text_is_literal(rest, 0));
    return size;
}

static struct value strftime_now(struct run *run, const struct call *call)
{
    struct tm now;
    run_charge(run, 10);
    if (!localtime_r(&run->now, &now))
        run_fail(run, "the clock is out of range");
    struct text rest = value_as_text(run, call->argument[0]), out = { 0 };
    for (size_t at; (at = text_find(run, rest, text_of("%"), SIDE_START)) != NOT_FOUND;) {
        text_add(run, &out, text_slice(rest, 0, at));
        at += add_directive(run, &out, text_slice(rest, at, rest.size), &now);
        rest = text_slice(rest, at, rest.size);
    }
    return value_string(text_concat(run, out, rest));
}

static struct value left_out(struct run *run, const struct call *call)
{
    run_unsupported(run, "the function `%s`", call->builtin->name);
}

const struct builtin jinja_functions[] = {
    { "namespace", make_dict, .required = VARIADIC, .variant = VALUE_NAMESPACE },
    { "dict", make_dict, .required = VARIADIC, .variant = VALUE_DICT },
    { "range", range, { "start", "stop", "step" }, 1 },
    { "raise_exception", raise_exception, { "message" }, 1 },
    { "strftime_now", strftime_now, { "format" }, 1 },
    { "cycler", left_out, .required = VARIADIC },
    { "joiner", left_out, .required = VARIADIC },
    { "lipsum", left_out, .required = VARIADIC },
    { 0 },
};
