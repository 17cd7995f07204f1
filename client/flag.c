#include "client/flag.h"

#include "client/term/console.h"
#include "client/term/input.h"
#include "client/term/table.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>

struct flag_key flag_key(const struct flag *flag)
{
    struct flag_key key;
    snprintf(key.text, sizeof key.text, "%s", flag->name);
    for (char *dash = key.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return key;
}

bool flag_takes_path(const struct flag *flag)
{
    return flag->kind == FLAG_FILE || flag->kind == FLAG_SECRET;
}

const struct flag *flag_find(const struct flag *flags, const char *name)
{
    for (const struct flag *flag = flags; flag->name; flag++)
        if (text_equal(name, flag->name) || text_equal(name, flag_key(flag).text))
            return flag;
    return NULL;
}

static bool is_among(const char *word, const char *choices)
{
    AUTO_FREE char *wanted = xformat("|%s|", word);
    AUTO_FREE char *all = xformat("|%s|", choices);
    return !strchr(word, '|') && strstr(all, wanted);
}

/* Each parser returns a new value, or NULL if the text is wrong. `before` is what the flag has been given so far. */

static struct json_object *parse_switch(const char *text)
{
    bool on = !text || is_among(text, "true|on|yes|1");
    return on || is_among(text, "false|off|no|0") ? json_object_new_boolean(on) : NULL;
}

static struct json_object *parse_secret(const char *text)
{
    size_t size = strlen(text);
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    return json_object_new_string_len(text, (int)size);
}

static struct json_object *parse_number(const char *text, double min, double max)
{
    char *rest;
    double number = strtod(text, &rest);
    if (rest == text || *rest || !isfinite(number) || number < min || number > max)
        return NULL;
    return json_object_new_double(number);
}

static struct json_object *parse_duration(const char *text, double min, double max)
{
    char *unit;
    double seconds = strtod(text, &unit);
    seconds *= text_equal(unit, "h") ? 3600 : text_equal(unit, "m") ? 60 : 1;
    bool valid = unit > text && (!*unit || is_among(unit, "s|m|h")) && seconds >= min && seconds <= max;
    return valid ? json_object_new_double(seconds) : NULL;
}

static struct json_object *parse_size(const char *text, double min, double max)
{
    uint64_t size = size_parse(text);
    return size && (double)size >= min && (double)size <= max ? json_object_new_int64((int64_t)size) : NULL;
}

static struct json_object *parse_integer(const char *text, double min, double max)
{
    char *rest;
    bool negative = *text == '-';
    errno = 0;
    uint64_t bits = negative ? (uint64_t)strtoll(text, &rest, 10) : strtoull(text, &rest, 10);
    double number = negative ? (double)(int64_t)bits : (double)bits;
    if (!isdigit((unsigned char)text[negative]) || *rest || errno || number < min || number > max)
        return NULL;
    return negative ? json_object_new_int64((int64_t)bits) : json_object_new_uint64(bits);
}

static struct json_object *parse_texts(const struct flag *flag, const char *text, struct json_object *before)
{
    if (!*text || (double)strlen(text) > flag->min || (double)json_length(before) >= flag->max)
        return NULL;
    struct json_object *list = before ? json_copy(before) : json_object_new_array();
    json_object_array_add(list, json_object_new_string(text));
    return list;
}

static struct json_object *parse_tokens(const struct flag *flag, const char *text, struct json_object *before)
{
    struct json_object *token = (double)json_length(before) < flag->max ? parse_integer(text, 0, INT32_MAX) : NULL;
    if (!token)
        return NULL;
    struct json_object *list = before ? json_copy(before) : json_object_new_array();
    json_object_array_add(list, token);
    return list;
}

static struct json_object *parse_bias(const char *text, struct json_object *before)
{
    const char *equals = strchr(text, '=');
    if (!equals)
        return NULL;
    AUTO_FREE char *digits = xstrndup(text, (size_t)(equals - text));
    AUTO(json_object) *token = parse_integer(digits, 0, INT32_MAX);
    AUTO(json_object) *bias = parse_number(equals + 1, -INFINITY, INFINITY);
    return token && bias ? json_set(json_copy(before), json_as_text(token), TAKE(bias)) : NULL;
}

static struct json_object *parse(const struct flag *flag, const char *text, struct json_object *before)
{
    switch (flag->kind) {
    case FLAG_SWITCH:
        return parse_switch(text);
    case FLAG_INTEGER:
        return parse_integer(text, flag->min, flag->max);
    case FLAG_NUMBER:
        return parse_number(text, flag->min, flag->max);
    case FLAG_DURATION:
        return parse_duration(text, flag->min, flag->max);
    case FLAG_SIZE:
        return parse_size(text, flag->min, flag->max);
    case FLAG_SEED:
        return parse_integer(text, -INFINITY, INFINITY);
    case FLAG_SECRET:
        return parse_secret(text);
    case FLAG_CHOICE:
        return is_among(text, flag->placeholder) ? json_object_new_string(text) : NULL;
    case FLAG_TEXTS:
        return parse_texts(flag, text, before);
    case FLAG_TOKENS:
        return parse_tokens(flag, text, before);
    case FLAG_BIASES:
        return parse_bias(text, before);
    default:
        return json_object_new_string(text);
    }
}

static char *what_it_takes(const struct flag *flag)
{
    const char *whole = flag->kind == FLAG_INTEGER ? "whole " : "";
    switch (flag->kind) {
    case FLAG_SWITCH:
        return xformat("true or false");
    case FLAG_DURATION:
        return xformat("up to %.0f seconds, or a time such as 90s, 5m or 2h", flag->max);
    case FLAG_SIZE:
        return xformat("from %.0f bytes, or a size such as 500K or 2M", flag->min);
    case FLAG_SEED:
        return xformat("a whole number of up to 64 bits");
    case FLAG_CHOICE:
        return xformat("one of %s", flag->placeholder);
    case FLAG_TEXTS:
        return xformat("up to %.0f texts of 1 to %.0f bytes", flag->max, flag->min);
    case FLAG_TOKENS:
        return xformat("up to %.0f ids of tokens, one at a time", flag->max);
    case FLAG_BIASES:
        return xformat("a token's id and a number, such as 42=-5");
    default:
        return isinf(flag->max) ? xformat("a %snumber from %.15g", whole, flag->min)
                                : xformat("a %snumber from %.15g to %.15g", whole, flag->min, flag->max);
    }
}

static int read_file(const char *path, char **ret)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? failure("cannot read %.200s: %s", path, strerror(errno)) : input_read(fd, path, ret);
}

int flag_set(const struct flag *flag, const char *prefix, const char *text, struct json_object *values)
{
    struct flag_key key = flag_key(flag);
    AUTO_FREE char *content = NULL;
    if (flag_takes_path(flag) && read_file(text, &content))
        return STATUS_USAGE;
    struct json_object *value = parse(flag, content ?: text, json_get(values, key.text));
    if (!value) {
        AUTO_FREE char *wanted = what_it_takes(flag);
        return usage_error("%s%s takes %s, not \"%.60s\"", prefix, flag->name, wanted, text);
    }
    json_set(values, key.text, value);
    return 0;
}

void flag_describe(const struct flag *flags, const char *prefix, struct json_object *table)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        const char *placeholder = flag->kind == FLAG_CHOICE ? "NAME" : flag->placeholder;
        AUTO_FREE char *usage =
            xformat("%s%s%s%s%s%s", flag->short_name ? flag->short_name : "", flag->short_name ? ", " : "", prefix,
                    flag->name, placeholder ? " " : "", placeholder ? placeholder : "");
        table_add(table, usage, flag->help);
    }
}
