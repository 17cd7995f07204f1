/* fft.h: the discrete Fourier transform, of any size. It costs the size times the sum of its prime factors. */
#pragma once

#include "proto/cc.h"

#include <complex.h>

struct fft;

struct fft *fft_new(int size); /* to be freed */

/* The result is borrowed until the next call. */
const double complex *fft_run(struct fft *fft, const double *samples);
