/* source.h: a matrix as it lies in a checkpoint, and how it becomes one of the kernels' encodings.
 * This is where a storage format is recognised, from the tensors themselves. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "kernels/matrix.h"

struct source {
    const struct tensor *tensor; /* borrowed from the checkpoint */
    enum encoding encoding;
    int64_t first_row; /* all of the tensor's dimensions but the last count as rows */
    int rows, cols;
};

/* The tensor of that name, which must have that shape and at most INT_MAX rows. */
MUST_USE int source_find(const struct checkpoint *checkpoint, const char *name, int rank, const int *shape,
                         struct source *ret, struct err *err);

/* Some of its rows. */
struct source source_rows(struct source source, int first, int count);

/* What is read from the file for it, and so the size of `staging` below. */
size_t source_bytes(const struct source *source);

/* Reads it as packed panels. */
MUST_USE int source_pack(const struct source *source, void *staging, void *panels, struct err *err);

/* Reads it as plain F32. */
MUST_USE int source_widen(const struct source *source, void *staging, float *values, struct err *err);
