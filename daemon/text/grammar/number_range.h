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

/* A `multipleOf`, which is `units` times ten to the power of `-decimals`. */
struct step {
    int32_t units, decimals;
    bool broken; /* the numbers are those that are not multiples */
};

/* Sets the units and the decimals, or returns false if the step needs too many of either. */
bool step_read(struct number number, struct step *step);

enum { MAX_INTERVAL_STEPS = 16 };

struct interval {
    struct bound low, high;
    bool integer;
    bool has_holes; /* number_range_remove() will be used on its numerals */
    int step_count;
    struct step steps[MAX_INTERVAL_STEPS];
};

/* Returns false if there is no room. */
bool interval_add_step(struct interval *interval, struct step step);

bool interval_has(const struct interval *interval, struct number number);

/* The numerals of an interval. Each stays inside it when rounded to a double, unless a bound has more digits than
 * that. */
struct graph number_range_language(struct compile_budget *budget, const struct interval *interval);

/* Takes each spelling of a number out of the numerals of an interval that `has_holes`. */
void number_range_remove(struct graph *numerals, struct number number);

/* Appends a finite number as JSON, with the fewest digits that give it back. */
void number_write(struct number number, struct buf *out);
