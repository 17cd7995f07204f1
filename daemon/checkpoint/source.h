/* source.h: a matrix as it lies in a checkpoint, and how it becomes one of the kernels' encodings. */
#pragma once

#include "checkpoint/storage.h"

/* Some rows of a storage: row i is its row base + (n / run * period + n % run) * step, where n is skipped + i. */
struct source {
    const struct storage *storage;
    struct encoding encoding; /* once packed; if that is not the storage's, it is one of quantize.h */
    int rows, cols;
    int64_t base;
    int skipped, run, period, step;
};

/* Whether the module has a tensor, in any format. */
bool source_exists(const struct checkpoint *checkpoint, const char *module);

/* The first of the matrices. The format is recognised from the tensors themselves. It borrows from the checkpoint and
 * the arena. */
MUST_USE int source_find(const struct checkpoint *checkpoint, const struct tensor_spec *spec, struct arena *arena,
                         struct source *ret, struct err *err);

/* These three take the result of source_find(): another matrix of the stack; then its even or odd rows, or `count` rows
 * from `first` in each of its equal shards. */
struct source source_matrix(struct source source, int index);
struct source source_alternate(struct source source, bool odd);
struct source source_shards(struct source source, int shards, int first, int count);

/* Some rows of any source. */
struct source source_rows(struct source source, int first, int count);

/* As the kernels will see it, with no address yet. */
static inline struct matrix source_shape(const struct source *source)
{
    return (struct matrix){ source->encoding, source->rows, source->cols };
}

/* The name of its encoding, for people. */
const char *source_label(const struct source *source);

/* Its size in its encoding, with no padding. */
size_t source_bytes(const struct source *source);

/* Read it as packed panels, or as plain F32 if it is of floats. The result lies in the staging; NULL after an error. */
const void *source_pack(const struct source *source, struct staging *staging, struct err *err);
const float *source_widen(const struct source *source, struct staging *staging, struct err *err);

void staging_done(struct staging *staging); /* leaves it zeroed */

/* Has the system start reading all of its values, which keeps a disk busier than reads of a few rows do. */
void source_prefetch(const struct source *source);
