/* quantize.h: the encodings that floats can be quantized to as they are loaded. */
#pragma once

#include "kernels/matrix.h"

/* Q8 is bytes with a zero point of 128 and a scale for each 32. Q4 is 4 bits with a scale and an offset for each 32. */
extern const struct encoding encoding_q8, encoding_q4;

/* Quantizes one row into the arrays of `to`. Returns false if a value is not finite. */
bool quantize_row(struct encoding encoding, const float *values, int cols, const struct unpacked *to);
