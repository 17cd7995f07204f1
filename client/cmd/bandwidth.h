/* bandwidth.h: how fast this machine reads memory, which is the ceiling for decoding. */
#pragma once

#include "proto/cc.h"

/* Measures bytes a second. That takes a second or two, and up to 1 GiB of memory. */
MUST_USE int bandwidth_measure(int threads, double *ret);

/* Sorts the values, of which there must be at least one. */
double median(double *values, size_t count);
