/* storage.h: a matrix, or a stack of them, as its format stores it. Each file in quant/ recognises one format from the
 * names, types and shapes of tensors, without reading them, and later reads rows in one of the kernels' encodings. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "kernels/matrix.h"
#include "proto/util/mem.h"

/* What the names and shapes of GPTQ's tensors do not show. */
struct gptq_settings {
    bool v2;        /* zero points are stored as they are, and not less one */
    bool symmetric; /* every zero point is the middle code, so the matrix needs no offsets */
    bool act_order; /* each matrix with groups has a g_idx that may scatter them; compressed-tensors sets this too */
};

/* The tensor that a model needs. */
struct tensor_spec {
    const char *module; /* its tensor is the module itself, or has a suffix such as .weight */
    int matrices, rows, cols;
    bool vector;          /* the tensor must be floats */
    bool flattened;       /* the columns may span several dimensions, as in a convolution */
    bool bare_transposed; /* a tensor with the module's own name is [cols][rows] */
    const char *parent;   /* NULL, or the whole name of the table that this is a shard of, which may hold its scale */
    /* For block FP8. Shards are equal runs of rows that were each cut into blocks on their own. */
    int block[2]; /* rows and columns */
    int shards;
    bool maybe_whole;              /* ignore `shards` if the scales fit an unsharded matrix */
    const struct storage *follows; /* shares its shards, and each shard's last block, with that storage */
    struct gptq_settings gptq;
};

/* Rows first, first + step, and so on, of one matrix. A stack's rows are numbered through. */
struct rows {
    int64_t first;
    int count, step;
};

/* Block scales: `width` values for each tile of `rows` rows. The tiles start afresh every `shard_rows`. */
struct tiles {
    const struct tensor *tensor;
    int64_t rows, shard_rows;
    int width;
    float factor;
    int shards;
    const struct tiles *before; /* the first `lead` rows of each shard take that shard's last tile of `before` */
    int lead;
    bool divisors; /* the tensor holds the reciprocals of the scales */
};

static inline int64_t tiles_in_shard(const struct tiles *tiles)
{
    return howmany(MAX(tiles->shard_rows - tiles->lead, 1), tiles->rows);
}

/* One thread's buffers. Zero it to start. */
struct staging {
    struct scratch {
        char *at;
        size_t capacity;
    } values, scales, offsets, row_scales, order, raw, gathered, result;
    float table[16];
};

/* Grows a buffer to `size` bytes. Its old contents are lost. */
static inline void *scratch_reserve(struct scratch *scratch, size_t size)
{
    return GROW(scratch->at, scratch->capacity, size + 1);
}

struct storage {
    const char *label; /* for people: "MXFP4" */
    struct encoding encoding;
    int matrices, rows, cols;
    bool transposed;
    const struct tensor *values, *scales, *offsets;
    struct tiles tiles; /* scales to widen to F32: of each group, or with a width of 1 of each row */
    const struct bnb *bnb;
    const struct integers *integers;
    size_t row_bytes; /* set if scales lie among the values, as in GGUF; each code is then read into a byte */

    /* Fills in `unpacked` with pointers into the staging. */
    int (*read)(const struct storage *storage, struct rows rows, struct staging *staging, struct unpacked *unpacked,
                struct err *err);
};

/* The arguments of a format_*() function. `storage` has only its sizes and its `values` so far. */
struct format_ctx {
    const struct checkpoint *checkpoint;
    const struct tensor_spec *spec;
    struct storage *storage;
    struct arena *arena;
    struct err *err;
};

/* Each of these fills in the storage for its format, or refuses the tensors. */
MUST_USE int format_floats(const struct format_ctx *ctx);
MUST_USE int format_mlx(const struct format_ctx *ctx);
MUST_USE int format_fp4(const struct format_ctx *ctx);
MUST_USE int format_fp8(const struct format_ctx *ctx);
MUST_USE int format_bnb4(const struct format_ctx *ctx);
MUST_USE int format_int8(const struct format_ctx *ctx);
MUST_USE int format_ggml(const struct format_ctx *ctx);
MUST_USE int format_qweight(const struct format_ctx *ctx); /* GPTQ and AWQ */
MUST_USE int format_compressed_integers(const struct format_ctx *ctx);

/* The tensor named as `stem` with a suffix, or NULL. */
const struct tensor *format_find(const struct format_ctx *ctx, const char *stem, const char *suffix);

/* The tensor named as the spec's parent with a suffix, or NULL. */
const struct tensor *format_find_shared(const struct format_ctx *ctx, const char *suffix);

/* As format_find(), but sets an error if there is no such tensor. */
const struct tensor *format_require(const struct format_ctx *ctx, const char *stem, const char *suffix);

/* Whether a tensor has `width` items for each of `rows` rows of each matrix, laid out as the values are. */
bool format_shape_fits(const struct format_ctx *ctx, const struct tensor *tensor, int64_t rows, int64_t width);
MUST_USE int format_expect_shape(const struct format_ctx *ctx, const struct tensor *tensor, int64_t rows,
                                 int64_t width);

/* Takes a tensor of floats with one scale for the stack, for each matrix, or for each row. */
MUST_USE int format_row_scales(const struct format_ctx *ctx, const struct tensor *tensor, float factor);

/* The `read` of every format that keeps each row's values, scales and offsets as the kernels take them. */
MUST_USE int storage_read(const struct storage *storage, struct rows rows, struct staging *staging,
                          struct unpacked *unpacked, struct err *err);

/* The part of that which reads what format_row_scales() took. */
MUST_USE int storage_read_row_scales(const struct storage *storage, struct rows rows, struct staging *staging,
                                     struct unpacked *unpacked, struct err *err);

/* Whether some elements hold NaN or infinity. Values wider than 8 bits are checked only if they are `scales`. */
bool storage_is_damaged(enum element element, const uint8_t *bytes, size_t size, bool scales);

/* Reads some bytes of a tensor. */
MUST_USE int tensor_read(const struct tensor *tensor, uint64_t offset, size_t size, void *into, struct err *err);

/* Fails if the tensor's file has been written to since it was listed. Call it after a read. */
MUST_USE int tensor_check_unchanged(const struct tensor *tensor, struct err *err);

/* False for a remote file, of which only the header has been fetched. */
bool tensor_is_readable(const struct tensor *tensor);

/* The element that a tensor's type is, or ELEMENT_COUNT. */
enum element tensor_element(const struct tensor *tensor);

static inline bool tensor_is(const struct tensor *tensor, const char *dtype)
{
    return strcmp(tensor->dtype, dtype) == 0;
}

/* Sets an error that starts with the file and the tensor. Yields -1. */
#define tensor_refuse(tensor, err, code, ...)                                         \
    (err_write(err, code, __VA_ARGS__), err_prefix(err, "tensor %s", (tensor)->name), \
     err_wrap_file(err, (tensor)->file))
#define tensor_refuse_nan(tensor, err) \
    tensor_refuse(tensor, err, ERR_BAD_CHECKPOINT, "it holds NaN or infinity, so the weights are damaged")
