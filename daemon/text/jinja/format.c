#include "text/jinja/format.h"

#include "text/jinja/print.h"

#include <math.h>
#include <stdio.h>

enum { MAX_WIDTH = 99, MAX_NUMBER = 512 /* the widest double has 309 digits before its point */ };

/* What follows a percent sign. */
struct conversion {
    bool left, zeros, plus;
    int width, precision; /* the latter -1 if there is none */
    char type;
};

static void refuse_markup(struct run *run, struct text pattern)
{
    if (pattern.safe)
        run_unsupported(run, "formatting a safe string");
}

/* Copies the pattern up to the first of two characters, which it takes and returns; 0 at the end. */
static char copy_until(struct run *run, struct text *out, struct text *pattern, char one, char other)
{
    size_t at = 0;
    while (at < pattern->size && pattern->at[at] != one && pattern->at[at] != other)
        at++;
    run_charge(run, 1 + at / SCANNED_PER_STEP);
    text_add(run, out, text_slice(*pattern, 0, at));
    char found = at < pattern->size ? pattern->at[at++] : 0;
    *pattern = text_slice(*pattern, at, pattern->size);
    return found;
}

static bool take(struct text *pattern, char wanted)
{
    bool there = pattern->size > 0 && pattern->at[0] == wanted;
    *pattern = text_slice(*pattern, there, pattern->size);
    return there;
}

/* A doubled character stands for itself. */
static bool copy_doubled(struct run *run, struct text *out, struct text *pattern, char character)
{
    struct text before = *pattern;
    if (!take(pattern, character))
        return false;
    text_add(run, out, text_slice(before, 0, 1));
    return true;
}

static int take_number(struct run *run, struct text *pattern)
{
    int number = 0;
    while (pattern->size > 0 && pattern->at[0] >= '0' && pattern->at[0] <= '9') {
        run_charge(run, 1);
        number = 10 * number + (pattern->at[0] - '0');
        if (number > MAX_WIDTH)
            run_unsupported(run, "a number over %d in a format", MAX_WIDTH);
        take(pattern, pattern->at[0]);
    }
    return number;
}

static struct conversion take_conversion(struct run *run, struct text *pattern)
{
    struct conversion conversion = { .left = take(pattern, '-') };
    conversion.plus = take(pattern, '+');
    conversion.zeros = take(pattern, '0') && !conversion.left;
    conversion.width = take_number(run, pattern);
    conversion.precision = take(pattern, '.') ? take_number(run, pattern) : -1;
    if (pattern->size == 0)
        run_fail(run, "a format ends in the middle of a conversion");
    conversion.type = pattern->at[0];
    if (!conversion.type || !strchr("srdifeg", conversion.type))
        run_unsupported(run, "a conversion other than %%s %%r %%d %%i %%f %%e or %%g");
    take(pattern, conversion.type);
    return conversion;
}

/* Without its sign. */
static struct text spell_magnitude(struct run *run, struct conversion conversion, long double number)
{
    char digits[MAX_NUMBER];
    int precision = conversion.precision < 0 ? 6 : conversion.precision, size;
    if (conversion.type == 'f')
        size = snprintf(digits, sizeof digits, "%.*Lf", precision, fabsl(number));
    else if (conversion.type == 'e')
        size = snprintf(digits, sizeof digits, "%.*Le", precision, fabsl(number));
    else if (conversion.type == 'g')
        size = snprintf(digits, sizeof digits, "%.*Lg", precision, fabsl(number));
    else
        size = snprintf(digits, sizeof digits, "%0*.0Lf", MAX(conversion.precision, 1), fabsl(number));
    run_charge(run, 50 + (size_t)size);
    struct text text = { 0 };
    text_add_ascii(run, &text, digits);
    return text;
}

static struct text convert_number(struct run *run, struct conversion conversion, struct value value)
{
    long double number = value_as_real(run, value);
    if (conversion.type == 'd' || conversion.type == 'i') {
        if (!isfinite(number))
            run_fail(run, "%%d needs a finite number");
        number = value_is_integer(value) ? (long double)value.integer : truncl(number) + 0; /* no negative zero */
    }
    struct text text = text_of(signbit(number) && !isnan(number) ? "-" : conversion.plus ? "+" : "");
    struct text magnitude = spell_magnitude(run, conversion, number);
    if (conversion.zeros)
        text_add_repeated(run, &text, text_of("0"), conversion.width - (int64_t)(text.size + magnitude.size));
    return text_concat(run, text, magnitude);
}

static void convert(struct run *run, struct text *out, struct conversion conversion, struct value value)
{
    struct text text;
    if (conversion.type == 's' || conversion.type == 'r') {
        text = conversion.type == 's' ? print_str(run, value) : print_repr(run, value);
        if (conversion.precision >= 0)
            text = text_slice(text, 0, text_offset(run, text, conversion.precision));
    } else {
        text = convert_number(run, conversion, value);
    }
    int64_t padding = conversion.width - (int64_t)text_length(run, text);
    text_add_repeated(run, out, text_of(" "), conversion.left ? 0 : padding);
    text_add(run, out, text);
    text_add_repeated(run, out, text_of(" "), conversion.left ? padding : 0);
}

struct text format_percent(struct run *run, struct text pattern, struct value arguments)
{
    refuse_markup(run, pattern);
    struct list values = arguments.kind == VALUE_TUPLE ? arguments.list : (struct list){ &arguments, 1, 1 };
    struct text out = { 0 };
    size_t used = 0;
    while (copy_until(run, &out, &pattern, '%', '%')) {
        if (copy_doubled(run, &out, &pattern, '%'))
            continue;
        struct conversion conversion = take_conversion(run, &pattern);
        if (used == values.count)
            run_fail(run, "a format has too few arguments");
        convert(run, &out, conversion, values.at[used++]);
    }
    /* Python takes whatever has a subscript for a mapping, which need not be used. */
    bool mapping = arguments.kind == VALUE_DICT || arguments.kind == VALUE_LIST || arguments.kind == VALUE_UNDEFINED;
    if (used < values.count && !mapping)
        run_fail(run, "a format has too many arguments");
    return out;
}

static struct value find_field(struct run *run, struct text field, size_t *next, struct list positional,
                               const struct dict *keywords)
{
    const struct value *named = dict_find(run, keywords, value_string(field));
    if (named)
        return *named;
    struct text rest = field;
    size_t index = field.size > 0 ? (size_t)take_number(run, &rest) : (*next)++;
    if (rest.size > 0)
        run_unsupported(run, "the format field {%.*s}", STR_ARGS(text_str(field)));
    if (index >= positional.count)
        run_fail(run, "a format has too few arguments");
    return positional.at[index];
}

struct text format_braces(struct run *run, struct text pattern, struct list positional, const struct dict *keywords)
{
    refuse_markup(run, pattern);
    struct text out = { 0 };
    size_t next = 0;
    for (char brace; (brace = copy_until(run, &out, &pattern, '{', '}'));) {
        if (copy_doubled(run, &out, &pattern, brace))
            continue;
        size_t end = text_find(run, pattern, text_of("}"), SIDE_START);
        if (brace == '}' || end == NOT_FOUND)
            run_fail(run, "a format has a single '%c'", brace);
        text_add(run, &out, print_str(run, find_field(run, text_slice(pattern, 0, end), &next, positional, keywords)));
        pattern = text_slice(pattern, end + 1, pattern.size);
    }
    return out;
}
