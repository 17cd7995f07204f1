/* number.h: JSON numbers that neither a double nor a 64-bit integer holds. In a json-c tree such a number is a double
 * that keeps the text it was written with, and json-c writes that text back. */
#pragma once

#include "proto/cc.h"

#include <json-c/json.h>

/* The text of a JSON number, taken apart. It borrows from that text. */
struct decimal {
    int sign;           /* -1, 0 or 1 */
    const char *digits; /* from the first that is not zero; the point may be among them */
    size_t count;       /* of digits, up to the last that is not zero */
    size_t point;       /* how many of the digits come before the point, or SIZE_MAX if the point is not among them */
    int64_t exponent;   /* the power of ten that the first digit counts */
};

/* False if the text is not one number in JSON's syntax. */
bool decimal_parse(const char *text, struct decimal *ret);

/* The digit that counts this power of ten. */
int decimal_digit(const struct decimal *decimal, int64_t power);

/* The power of ten that the last digit counts, which is negative unless the number is whole. */
static inline int64_t decimal_last_power(const struct decimal *decimal)
{
    return decimal->count ? decimal->exponent + 1 - (int64_t)decimal->count : 0;
}

/* Below, at or above zero, as strcmp(). */
int decimal_compare(const struct decimal *a, const struct decimal *b);

/* The fewest digits that read back as this finite double, with a point or an exponent. */
struct number_text {
    char text[32];
};
struct number_text number_shortest(double value);

/* A double that is written as number_shortest() spells it. json-c alone would make 0.69999999999999996 of 0.7. */
struct json_object *number_new_double(double value);

/* The text of a number that would change if it were taken as a double. NULL for any other value. */
const char *number_digits(struct json_object *value);

/* Parses a whole text with json-c, which alone would clamp each integer to 64 bits. Comments, single quotes and
 * trailing commas are let pass. Returns NULL, or else what is wrong at byte *ret_offset. `size` is below 1 GiB. */
MUST_USE const char *number_parse_json(const char *text, size_t size, int depth, struct json_object **ret,
                                       size_t *ret_offset);
