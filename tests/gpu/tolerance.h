/* tolerance.h: how far a correct matmul may be from the reference's.
 *
 * A GPU multiplies exact weights (TABLE4 to 16 bits) by inputs rounded to BF16, and sums in F32. The inputs' rounding
 * error is known, and is carried along with the value. Every other rounding adds to a variance. Those errors are
 * independent, so their sum exceeds DEVIATIONS standard deviations less than once in 10^10 (Hoeffding). */
#pragma once

#include "tests/gpu/operands.h"

enum { DEVIATIONS = 7 };

/* When an input is rounded: before a norm's factor is applied, or after. */
enum { EARLY, LATE, WAYS };

struct estimate {
    double value, shifts[WAYS], variance;
};

static inline void estimate_add(struct estimate *sum, double weight, struct estimate term)
{
    sum->value += weight * term.value;
    sum->shifts[EARLY] += weight * term.shifts[EARLY];
    sum->shifts[LATE] += weight * term.shifts[LATE];
    sum->variance += weight * weight * term.variance;
}

/* Each returns the estimates for one row, in a buffer that the rig owns. */
struct estimate *estimate_input(struct rig *rig, const struct rows *rows, int row);
struct estimate *estimate_matmul(struct rig *rig, const struct weights *weights, const struct estimate *input);
struct estimate *estimate_activated(struct rig *rig, const struct weights *weights, struct activation activation,
                                    const struct estimate *input);
struct estimate *estimate_mlp(struct rig *rig, const struct weights weights[3], struct activation activation,
                              const struct estimate *input);

/* For scale * estimate, added to a value of about 1 or less if `add`. */
float estimate_tolerance(struct estimate estimate, float scale, bool add);

/* The relative error of a norm's factor: a sum of `count` squares, a root and a few products. */
double norm_deviation(int count);
