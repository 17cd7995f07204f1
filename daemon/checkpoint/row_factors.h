/* row_factors.h: folds a factor for each row, such as a LayerScale, into a matrix or a bias as that is read. */
#pragma once

#include "checkpoint/source.h"

/* Row i times factors[i], or times `constant` if `factors` has no storage. The result is F32, so that nothing is
 * rounded to a narrower type, and it borrows from the arena. */
struct source source_times_rows(struct source source, struct source factors, float constant, struct arena *arena);

/* Whether a vector could be read, and is all ones. Blocks. */
bool source_is_all_ones(const struct source *vector);
