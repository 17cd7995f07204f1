/* The filters for numbers, defaults and JSON. */
#include "text/jinja/builtin.h"
#include "text/jinja/import.h"
#include "text/jinja/operator.h"
#include "text/jinja/print.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>

enum { MAX_DECIMALS = 18 };

static struct value fallback(UNUSED struct run *run, const struct call *call)
{
    bool lacking =
        value_is_true(call->argument[1]) ? !value_is_true(call->subject) : call->subject.kind == VALUE_UNDEFINED;
    if (!lacking)
        return call->subject;
    return call->argument[0].kind == VALUE_ABSENT ? value_string(text_of("")) : call->argument[0];
}

/* As Python's int() or else its float(); none if the text is neither. */
static struct value read_number(struct run *run, struct text text)
{
    text = text_strip(run, text, NULL, SIDE_BOTH);
    run_charge(run, 10 + text.size);
    char *digits = run_alloc(run, text.size + 1, 1), *end = digits, *read;
    for (size_t i = 0; i < text.size; i++)
        if (text.at[i] != '_' || i == 0 || i + 1 == text.size || !isdigit((uint8_t)text.at[i - 1]) ||
            !isdigit((uint8_t)text.at[i + 1]))
            *end++ = text.at[i];
    if (end == digits || strpbrk(digits, "xX(")) /* C reads more than Python does */
        return value_none();

    errno = 0;
    int64_t integer = strtoll(digits, &read, 10);
    if (read == end && errno == 0)
        return value_int(integer);
    double real = strtod(digits, &read);
    return read == end ? value_float(real) : value_none();
}

static struct value number_of(struct run *run, struct value value)
{
    if (value.kind == VALUE_UNDEFINED)
        value_refuse(run, value, "a number");
    return value.kind == VALUE_STRING ? read_number(run, value.text) : value;
}

static struct value to_int(struct run *run, const struct call *call)
{
    struct value number = number_of(run, call->subject);
    if (value_is_integer(number))
        return value_int(number.integer);
    if (value_is_wide_integer(number))
        return number;
    if (number.kind != VALUE_FLOAT || !isfinite(number.real))
        return call->argument[0].kind == VALUE_ABSENT ? value_int(0) : call->argument[0];
    if (fabs(number.real) >= 0x1p63)
        operator_overflow(run);
    return value_int((int64_t)number.real);
}

static struct value to_float(struct run *run, const struct call *call)
{
    struct value number = number_of(run, call->subject);
    if (value_is_number(number))
        return value_float(value_as_real(run, number));
    return call->argument[0].kind == VALUE_ABSENT ? value_float(0) : call->argument[0];
}

static struct value absolute(struct run *run, const struct call *call)
{
    int sign = signbit(value_as_real(run, call->subject)) ? -1 : 1;
    return operator_apply(run, OP_MULTIPLY, value_int(sign), call->subject);
}

/* Python rounds the exact binary value to decimals, as printf does. */
static double round_to(struct run *run, double real, int decimals)
{
    char digits[2 * MAX_DECIMALS + 8];
    if (!(fabs(real) < 0x1p53))
        return real;
    run_charge(run, 50);
    snprintf(digits, sizeof digits, "%.*f", decimals, real);
    return strtod(digits, NULL);
}

static struct value round_number(struct run *run, const struct call *call)
{
    double real = value_as_real(run, call->subject);
    int64_t decimals = call_integer(run, call, 0, 0);
    if (decimals < 0 || decimals > MAX_DECIMALS)
        run_unsupported(run, "rounding to fewer than 0 or more than %d decimals", MAX_DECIMALS);
    struct text method = value_is_given(call->argument[1]) ? value_as_text(run, call->argument[1]) : text_of("common");
    if (text_is(method, "common"))
        return value_is_integer(call->subject) ? value_int(call->subject.integer)
                                               : value_float(round_to(run, real, (int)decimals));
    if (!text_is(method, "ceil") && !text_is(method, "floor"))
        run_fail(run, "`round` takes 'common', 'ceil' or 'floor'");
    double scale = pow(10, (double)decimals),
           whole = text_is(method, "ceil") ? ceil(real * scale) : floor(real * scale);
    return value_float((whole + 0) / scale); /* Python's is an integer, so never a negative zero */
}

static struct value tojson(struct run *run, const struct call *call)
{
    struct value indent = call->argument[1], separators = call->argument[2];
    struct json_style style = {
        .ensure_ascii = value_is_true(call->argument[0]),
        .sort_keys = value_is_true(call->argument[3]),
        .indented = value_is_given(indent),
        .comma = text_of(value_is_given(indent) ? "," : ", "),
        .colon = text_of(": "),
    };
    if (indent.kind == VALUE_STRING)
        style.indent = indent.text;
    else
        text_add_repeated(run, &style.indent, text_of(" "), call_integer(run, call, 1, 0));
    if (value_is_given(separators)) {
        struct list pair = value_items(run, separators);
        if (pair.count != 2)
            run_fail(run, "`tojson` takes two separators");
        style.comma = value_as_text(run, pair.at[0]);
        style.colon = value_as_text(run, pair.at[1]);
    }
    return value_string(print_json(run, call->subject, &style));
}

/* transformers lacks this one, but templates that were written for other servers use it. */
static struct value from_json(struct run *run, const struct call *call)
{
    return import_json_text(run, value_as_text(run, call->subject));
}

const struct builtin jinja_scalar_filters[] = {
    { "default", fallback, { "default_value", "boolean" } },
    { "d", fallback, { "default_value", "boolean" } },
    { "int", to_int, { "default" } },
    { "float", to_float, { "default" } },
    { "abs", absolute },
    { "round", round_number, { "precision", "method" } },
    { "tojson", tojson, { "ensure_ascii", "indent", "separators", "sort_keys" } },
    { "from_json", from_json },
    { 0 },
};
