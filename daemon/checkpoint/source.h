/* source.h: a matrix as it lies in a checkpoint, and how it becomes one of the kernels' encodings. */
#pragma once

#include "checkpoint/storage.h"

/* A view of a storage's rows. Its row i is the storage's row base + (n / run * period + n % run) * step, where n is
 * skipped + i. */
struct source {
    const struct storage *storage;
    struct encoding encoding; /* once packed; differs from the storage's if it is quantized at load */
    int rows, cols;
    int64_t base;
    int skipped, run, period, step;
};

/* Whether the module has a tensor, in any format. */
bool source_exists(const struct checkpoint *checkpoint, const char *module);

/* Finds a matrix, or the first of a stack, and recognises its format from the tensors. The result borrows from the
 * checkpoint and the arena. */
MUST_USE int source_find(const struct checkpoint *checkpoint, const struct tensor_spec *spec, struct arena *arena,
                         struct source *ret, struct err *err);

/* Views of a result of source_find(): one matrix of the stack, or `count` rows from `first` in
 * each of its equal shards. */
struct source source_matrix(struct source source, int index);
struct source source_shards(struct source source, int shards, int first, int count);

/* A view of `count` rows of a whole matrix: `first`, and every other one after it. */
struct source source_every_other(struct source source, int first, int count);

/* A view of consecutive rows of any source. */
struct source source_rows(struct source source, int first, int count);

/* The matrix as the kernels will see it, with no address yet. */
static inline struct matrix source_shape(const struct source *source)
{
    return (struct matrix){ source->encoding, source->rows, source->cols };
}

/* The name of the source's encoding, for people. */
const char *source_label(const struct source *source);

/* The source's size in its encoding, with no padding. */
size_t source_bytes(const struct source *source);

/* These read the source as a packed matrix, or a float source as F32. The result is in `staging`; NULL after an error.
 */
void *source_pack(const struct source *source, struct staging *staging, struct err *err);
float *source_widen(const struct source *source, struct staging *staging, struct err *err);

/* Reads the source's rows as they are before packing, with pointers into the staging. */
MUST_USE int source_read(const struct source *source, struct staging *staging, struct unpacked *unpacked,
                         struct err *err);

/* Reads one row, in any format, as F32. */
MUST_USE int source_read_row(const struct source *source, int row, struct staging *staging, float *out,
                             struct err *err);

#define AUTO_STAGING __attribute__((cleanup(staging_done)))
void staging_done(struct staging *staging); /* leaves it zeroed */

/* Has the kernel start reading all the source's values, which keeps a disk busier than reads of a few rows do. */
void source_prefetch(const struct source *source);
