/* specimens.h: random inputs and matrices for the tests of kernels, with no need of a test library. Buffers are of the
 * exact size, so that a sanitizer sees an overrun, and start as NaN, so that what is not written shows. */
#pragma once

#include "tests/unit/random.h"

#include "kernels/backend.h"
#include "proto/cc.h"

struct bench {
    struct backend *backend;
    uint64_t seed;
    void *buffers[8192];
    size_t buffer_count;
};

/* These last until clear(). */
void *buffer(struct bench *bench, size_t count, size_t size);
float *random_floats(struct bench *bench, size_t count); /* from -1 to 1 */
float *copy_of(struct bench *bench, const float *values, size_t count);
void clear(struct bench *bench);
void clear_after(struct bench *bench, size_t kept); /* all but the first buffers */

static inline struct devmem *on_device(const void *memory)
{
    return (struct devmem *)memory;
}

#define ONE_OF(bench, ...) ((int[]){ __VA_ARGS__ }[random_below(&(bench)->seed, COUNT(((int[]){ __VA_ARGS__ })))])

void normalize(float *x, const float *gain, int size, double epsilon);

/* The three float encodings, and then every quantized one that a checkpoint can produce. */
enum { FLOAT_ENCODINGS = 3, FIRST_PERMUTED = 43, ALL_ENCODINGS = 45 };
extern const struct encoding encodings[ALL_ENCODINGS];

/* A matrix, and the values that it holds, which are at most about 1. */
struct known {
    struct matrix matrix;
    const float *values, *bias;
};

/* Fills the matrix with random values, and allocates its panels and its bias if they are needed and not given. */
struct known random_matrix(struct bench *bench, struct matrix matrix, bool biased);
double row_times(const struct known *known, int row, const float *x);
