#include "proto/number.h"

#include "proto/util/mem.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const char DIGITS[] = "0123456789";

/* Reads what may follow a number's digits. An absurd exponent is clamped, so that sums with it cannot overflow. */
static bool parse_exponent(const char *text, int64_t *ret)
{
    *ret = 0;
    if (*text != 'e' && *text != 'E')
        return *text == 0;
    const char *digits = text + 1 + (text[1] == '+' || text[1] == '-');
    int64_t exponent = strtoll(text + 1, NULL, 10);
    *ret = MIN(MAX(exponent, INT64_MIN / 4), INT64_MAX / 4);
    return *digits && !digits[strspn(digits, DIGITS)];
}

bool decimal_parse(const char *text, struct decimal *ret)
{
    const char *first = text + (*text == '-'), *point = first + strspn(first, DIGITS);
    const char *end = *point == '.' ? point + 1 + strspn(point + 1, DIGITS) : point;
    int64_t exponent;
    *ret = (struct decimal){ 0 };
    if (point == first || (*first == '0' && point > first + 1) || end == point + 1 || !parse_exponent(end, &exponent))
        return false;
    while (first < end && (*first == '0' || *first == '.'))
        first++;
    while (end > first && (end[-1] == '0' || end[-1] == '.'))
        end--;
    bool split = first < point && point < end;
    if (first < end)
        *ret = (struct decimal){ *text == '-' ? -1 : 1, first, (size_t)(end - first) - split,
                                 split ? (size_t)(point - first) : SIZE_MAX,
                                 exponent + (point - first) - (first < point) };
    return true;
}

int decimal_digit(const struct decimal *decimal, int64_t power)
{
    size_t index = (size_t)(decimal->exponent - power);
    return index < decimal->count ? decimal->digits[index + (index >= decimal->point)] - '0' : 0;
}

int decimal_compare(const struct decimal *a, const struct decimal *b)
{
    if (a->sign != b->sign)
        return a->sign - b->sign;
    if (a->exponent != b->exponent)
        return a->exponent < b->exponent ? -a->sign : a->sign;
    int difference = 0;
    for (int64_t i = 0; i < (int64_t)MAX(a->count, b->count) && !difference; i++)
        difference = decimal_digit(a, a->exponent - i) - decimal_digit(b, a->exponent - i);
    return a->sign * difference;
}

struct number_text number_shortest(double value)
{
    struct number_text number;
    int size = 0;
    for (int digits = fabs(value) < DBL_MIN ? 1 : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        size = snprintf(number.text, sizeof number.text, "%.*g", digits, value);
        if (strtod(number.text, NULL) == value)
            break;
    }
    if (!strpbrk(number.text, ".e"))
        memcpy(number.text + size, ".0", sizeof ".0");
    return number;
}

static int write_shortest(struct json_object *value, struct printbuf *out, UNUSED int level, UNUSED int flags)
{
    struct number_text number = number_shortest(json_object_get_double(value));
    return printbuf_memappend(out, number.text, (int)strlen(number.text));
}

struct json_object *number_new_double(double value)
{
    struct json_object *number = json_object_new_double(value);
    if (isfinite(value))
        json_object_set_serializer(number, write_shortest, NULL, NULL);
    return number;
}

const char *number_digits(struct json_object *value)
{
    const char *text = json_object_is_type(value, json_type_double) ? json_object_get_userdata(value) : NULL;
    struct decimal written, rounded;
    if (!text || !decimal_parse(text, &written))
        return NULL;
    double real = json_object_get_double(value);
    if (!strpbrk(text, ".eE") || isinf(real))
        return text;
    if (written.count <= DBL_DIG && isnormal(real))
        return NULL;
    struct number_text shortest = number_shortest(real);
    return decimal_parse(shortest.text, &rounded) && decimal_compare(&written, &rounded) == 0 ? NULL : text;
}

/* Put after an integer that is too wide, this makes json-c read it as a double, whose text it keeps. */
static const char AS_DOUBLE[] = "E-000";

static bool is_wide_integer(const char *text, size_t size)
{
    const char *limit = *text == '-' ? "-9223372036854775808" : "18446744073709551615";
    if (size < strlen(limit))
        return false;
    for (size_t i = *text == '-'; i < size; i++)
        if (!isdigit((unsigned char)text[i]))
            return false;
    return size > strlen(limit) || memcmp(text, limit, size) > 0;
}

/* The end of the string, comment, number or other byte that begins at `at`. */
static const char *skip_token(const char *at, const char *end)
{
    char first = *at++;
    if (first == '"' || first == '\'') {
        while (at < end && *at != first)
            at += *at == '\\' && at + 1 < end ? 2 : 1;
        return at < end ? at + 1 : end;
    }
    if (first == '/' && at < end) {
        const char *closer = *at == '*' ? "*/" : "\n";
        const char *found = memmem(at + 1, (size_t)(end - at - 1), closer, strlen(closer));
        return found ? found + strlen(closer) : end;
    }
    if (first == '-' || isdigit((unsigned char)first))
        while (at < end && (isdigit((unsigned char)*at) || (*at && strchr("+-.eE", *at))))
            at++;
    return at;
}

/* Takes AS_DOUBLE off the texts of the numbers in a tree. */
static void restore_integers(struct json_object *value)
{
    char *text = json_object_is_type(value, json_type_double) ? json_object_get_userdata(value) : NULL;
    char *suffix = text ? strchr(text, AS_DOUBLE[0]) : NULL;
    if (suffix && strcmp(suffix, AS_DOUBLE) == 0 && is_wide_integer(text, (size_t)(suffix - text)))
        *suffix = 0;
    if (json_object_is_type(value, json_type_array))
        for (size_t i = 0; i < json_object_array_length(value); i++)
            restore_integers(json_object_array_get_idx(value, i));
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, key, member) {
            (void)key;
            restore_integers(member);
        }
    }
}

/* The end of the next integer that is too wide, or NULL. */
static const char *find_wide_integer(const char *at, const char *end)
{
    for (const char *next; at < end; at = next) {
        next = skip_token(at, end);
        if (is_wide_integer(at, (size_t)(next - at)))
            return next;
    }
    return NULL;
}

/* The tokener is fed up to the end of each wide integer, and then AS_DOUBLE. It is not JSON_TOKENER_STRICT, with which
 * json-c 0.18 refuses every character beyond ASCII. */
const char *number_parse_json(const char *text, size_t size, int depth, struct json_object **ret, size_t *ret_offset)
{
    struct json_tokener *tokener = must_exist(json_tokener_new_ex(depth));
    struct json_object *value = NULL;
    const char *at = size ? text : "", *start = at, *end = at + size;
    bool widened = false;
    for (bool more = true; more;) {
        const char *wide = find_wide_integer(at, end);
        value = json_tokener_parse_ex(tokener, at, (int)((wide ?: end) - at));
        at += json_tokener_get_parse_end(tokener);
        if (json_tokener_get_error(tokener) != json_tokener_continue)
            break;
        /* A number at the very end is whole only once a NUL follows it. */
        value = json_tokener_parse_ex(tokener, wide ? AS_DOUBLE : "", wide ? (int)strlen(AS_DOUBLE) : 1);
        more = wide && json_tokener_get_error(tokener) == json_tokener_continue;
        widened |= more;
    }
    enum json_tokener_error fault = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    *ret_offset = (size_t)(at - start);
    if (fault != json_tokener_success || at < end) {
        json_object_put(value);
        return fault == json_tokener_success ? "text follows the value" : json_tokener_error_desc(fault);
    }
    if (widened)
        restore_integers(value);
    *ret = value;
    return NULL;
}
