/* numerals.h: the ways to write the numbers of an interval. */
#pragma once

#include "text/grammar/language.h"

struct bound {
    long double value; /* which holds any double or 64-bit integer. Infinite for none */
    bool exclusive;
};

struct interval {
    struct bound low, high;
    bool whole;
    int32_t step; /* of which whole numbers are multiples */
};

bool interval_has(const struct interval *interval, long double value);

/* Each stays inside the interval when it is rounded to a double. */
struct graph numerals_language(struct effort *effort, const struct interval *interval);

/* Appends the fewest digits that give a finite value back, with no exponent. */
void numeral_write(long double value, struct buf *out);
