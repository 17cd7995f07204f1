/* quantize.h: the encodings that floats can be rounded to as they are loaded. */
#pragma once

#include "kernels/matrix.h"

/* Bytes about a zero of 128 with a scale for each 32, and 4 bits with a scale and an offset for each 32. */
extern const struct encoding encoding_q8, encoding_q4;

/* Rounds one row into the arrays of `to`. False if a value is not finite. */
bool quantize_row(struct encoding encoding, const float *values, int cols, const struct unpacked *to);
