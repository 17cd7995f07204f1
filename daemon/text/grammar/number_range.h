/* number_range.h: the ways to write the numbers of an interval. */
#pragma once

#include "text/grammar/language.h"

struct number {
    long double value;  /* a long double holds any double or 64-bit integer */
    const char *digits; /* NULL, or the JSON text of a number that `value` only comes near. It has no sign here */
};

/* Below, at or above zero, as strcmp(). */
int number_compare(struct number a, struct number b);
bool number_is_integer(struct number number);

struct bound {
    struct number number; /* infinite for none */
    bool exclusive;
};

struct interval {
    struct bound low, high;
    bool integer;
    int32_t step; /* multipleOf, for integers */
};

bool interval_has(const struct interval *interval, struct number number);

/* The numerals of an interval. Each stays inside it when rounded to a double, unless a bound has more digits than
 * that. */
struct graph number_range_language(struct compile_budget *budget, const struct interval *interval);

/* Appends a finite number as JSON, with the fewest digits that give it back. */
void number_write(struct number number, struct buf *out);
