/* tolerance.h: how far a right product may be from the reference's.
 *
 * A card multiplies exact weights (TABLE4 to 16 bits) by inputs rounded to BF16, and sums in F32. Each rounding adds to
 * a variance that is carried along with the value. The weights have random signs, so errors add as independent ones do,
 * and their sum passes DEVIATIONS times the root of its variance less than once in 10^10 (Hoeffding). */
#pragma once

#include "tests/gpu/operands.h"

enum { DEVIATIONS = 7 };

struct estimate {
    double value, variance;
    double
        common; /* a deviation that may have the same sign all along a row: hidden values share their inputs' errors */
};

/* Each is of one row, and is a buffer of the rig's. */
struct estimate *estimate_input(struct rig *rig, const struct rows *rows, int row);
struct estimate *estimate_product(struct rig *rig, const struct weights *weights, const struct estimate *input);
struct estimate *estimate_mlp(struct rig *rig, const struct weights weights[3], struct activation activation,
                              const struct estimate *input);

/* For scale * estimate, added to a value of about 1 or less if `add`. */
float estimate_slack(struct estimate estimate, float scale, bool add);

/* Of a norm's factor, relatively: a sum of `count` squares, a root and a few products. */
double norm_deviation(int count);
