/* repr() and json.dumps() differ in little but their spellings, so one printer does both. */
#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

enum { STEPS_PER_PRINTF = 10, MAX_DIGITS = 17 };

struct printer {
    struct run *run;
    const struct json_style *json; /* NULL for repr() */
    struct text out;
    int level;
};

struct spelling {
    char text[40];
};

static void print_value(struct printer *printer, struct value value);

static void put(struct printer *printer, const char *ascii)
{
    text_add_ascii(printer->run, &printer->out, ascii);
}

/* The fewest digits that read back as the same number, with an exponent outside 1e-4 to 1e16. */
static struct spelling spell_finite(struct run *run, double real)
{
    struct spelling spelling;
    int decimals = 0;
    for (; decimals < MAX_DIGITS; decimals++) {
        run_charge(run, 4 * STEPS_PER_PRINTF);
        snprintf(spelling.text, sizeof spelling.text, "%.*e", decimals, real);
        if (strtod(spelling.text, NULL) == real)
            break;
    }
    int exponent = (int)strtol(strchr(spelling.text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(spelling.text, sizeof spelling.text, "%.*f", MAX(decimals - exponent, 1), real);
    return spelling;
}

static void print_float(struct printer *printer, double real)
{
    if (isnan(real)) {
        put(printer, printer->json ? "NaN" : "nan");
    } else if (isinf(real)) {
        put(printer, real < 0 ? "-" : "");
        put(printer, printer->json ? "Infinity" : "inf");
    } else {
        put(printer, spell_finite(printer->run, real).text);
    }
}

static void print_integer(struct printer *printer, int64_t integer)
{
    struct spelling spelling;
    run_charge(printer->run, STEPS_PER_PRINTF);
    snprintf(spelling.text, sizeof spelling.text, "%" PRId64, integer);
    put(printer, spelling.text);
}

static void print_digits(struct printer *printer, const char *digits)
{
    run_charge(printer->run, strlen(digits) / COPIED_PER_STEP);
    put(printer, digits);
}

static bool needs_escape(const struct printer *printer, int32_t point, char quote)
{
    if (point < 0x7f)
        return point < ' ' || point == '\\' || point == quote;
    if (printer->json)
        return printer->json->ensure_ascii;
    utf8proc_category_t category = utf8proc_category(point);
    return category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS; /* separators and controls */
}

static struct spelling spell_escape(const struct printer *printer, int32_t point)
{
    static const char letters[0x80] = {
        ['\\'] = '\\', ['"'] = '"', ['\''] = '\'', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['\b'] = 'b', ['\f'] = 'f',
    };
    if (point < 0x80 && letters[point] && (printer->json || (point != '\b' && point != '\f')))
        return (struct spelling){ { '\\', letters[point] } };

    struct spelling spelling;
    unsigned code = (unsigned)point;
    run_charge(printer->run, STEPS_PER_PRINTF);
    if (code > 0xffff && printer->json)
        snprintf(spelling.text, sizeof spelling.text, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + code % 1024);
    else if (code > 0xffff)
        snprintf(spelling.text, sizeof spelling.text, "\\U%08x", code);
    else if (code > 0xff || printer->json)
        snprintf(spelling.text, sizeof spelling.text, "\\u%04x", code);
    else
        snprintf(spelling.text, sizeof spelling.text, "\\x%02x", code);
    return spelling;
}

static void print_string(struct printer *printer, struct text text)
{
    struct run *run = printer->run;
    run_charge(run, text.size / SCANNED_PER_STEP);
    const char *bytes = text_str(text).at;
    const char *quote =
        printer->json || (memchr(bytes, '\'', text.size) && !memchr(bytes, '"', text.size)) ? "\"" : "'";
    bool markup = text.safe && !printer->json;

    put(printer, markup ? "Markup(" : "");
    put(printer, quote);
    size_t copied = 0;
    for (size_t at = 0, next = 0; at < text.size; at = next) {
        int32_t point = text_next(text, &next);
        if (!needs_escape(printer, point, *quote))
            continue;
        text_add(run, &printer->out, text_slice(text, copied, at));
        text_add_bytes(run, &printer->out, str_of(spell_escape(printer, point).text), text_is_literal(text, at));
        copied = next;
    }
    text_add(run, &printer->out, text_slice(text, copied, text.size));
    put(printer, quote);
    put(printer, markup ? ")" : "");
}

static void break_line(struct printer *printer)
{
    if (!printer->json || !printer->json->indented)
        return;
    put(printer, "\n");
    text_add_repeated(printer->run, &printer->out, printer->json->indent, printer->level);
}

static void print_entry(struct printer *printer, struct value pair)
{
    struct value key = pair.list.at[0];
    bool quoted = printer->json && key.kind != VALUE_STRING;
    if (quoted && key.kind != VALUE_NONE && !value_is_number(key))
        value_refuse(printer->run, key, "a key that JSON can hold");
    put(printer, quoted ? "\"" : "");
    print_value(printer, key);
    put(printer, quoted ? "\"" : "");
    text_add(printer->run, &printer->out, printer->json ? printer->json->colon : text_of(": "));
    print_value(printer, pair.list.at[1]);
}

static void print_each(struct printer *printer, const char *open, struct list items,
                       void (*print_item)(struct printer *, struct value), const char *close)
{
    put(printer, open);
    printer->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0)
            text_add(printer->run, &printer->out, printer->json ? printer->json->comma : text_of(", "));
        break_line(printer);
        print_item(printer, items.at[i]);
    }
    printer->level--;
    if (items.count > 0)
        break_line(printer);
    put(printer, close);
}

static void print_dict(struct printer *printer, const struct dict *dict)
{
    struct list pairs = dict_pairs(printer->run, dict);
    if (printer->json && printer->json->sort_keys)
        pairs = sort_by_keys(printer->run, pairs, dict->keys, false);
    print_each(printer, "{", pairs, print_entry, "}");
}

static void print_value(struct printer *printer, struct value value)
{
    bool json = printer->json;
    run_enter(printer->run);
    if (value.kind == VALUE_NONE)
        put(printer, json ? "null" : "None");
    else if (value.kind == VALUE_BOOL)
        put(printer, json ? (value.integer ? "true" : "false") : (value.integer ? "True" : "False"));
    else if (value.kind == VALUE_INT)
        print_integer(printer, value.integer);
    else if (value.kind == VALUE_FLOAT && value.digits)
        print_digits(printer, value.digits);
    else if (value.kind == VALUE_FLOAT)
        print_float(printer, value.real);
    else if (value.kind == VALUE_STRING)
        print_string(printer, value.text);
    else if (value.kind == VALUE_LIST || (value.kind == VALUE_TUPLE && json))
        print_each(printer, "[", value.list, print_value, "]");
    else if (value.kind == VALUE_TUPLE)
        print_each(printer, "(", value.list, print_value, value.list.count == 1 ? ",)" : ")");
    else if (value.kind == VALUE_DICT)
        print_dict(printer, value.dict);
    else if (json && value.kind == VALUE_ITERATOR) /* Python refuses it, but templates made for llama.cpp do this */
        print_each(printer, "[", value_items(printer->run, value), print_value, "]");
    else if (json)
        value_refuse(printer->run, value, "something that JSON can hold");
    else if (value.kind == VALUE_UNDEFINED)
        put(printer, "Undefined");
    else
        run_unsupported(printer->run, "printing a %s", value_type(value));
    run_leave(printer->run);
}

static struct text print(struct run *run, struct value value, const struct json_style *style)
{
    struct printer printer = { .run = run, .json = style };
    print_value(&printer, value);
    return printer.out;
}

struct text print_repr(struct run *run, struct value value)
{
    return print(run, value, NULL);
}

struct text print_json(struct run *run, struct value value, const struct json_style *style)
{
    return print(run, value, style);
}

struct text print_str(struct run *run, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value.text;
    return value.kind == VALUE_UNDEFINED ? text_of("") : print_repr(run, value);
}
