/* bitsandbytes: FP4 and NF4, whose blocks run over the flattened matrix with no regard for rows, and LLM.int8. */
#include "checkpoint/storage.h"

#include <math.h>

enum { LEAST_BLOCK = 32, MOST_BLOCK = 4096, NESTED_BLOCK = 256, NESTED_CODES = 256, MAX_STATE_BYTES = 4096 };

struct bnb {
    int block;
    const struct tensor *absmax, *table, *state;
    const struct tensor *nested_absmax, *nested_table; /* with double quantization */
    const struct tensor *tiling;                       /* LLM.int8's weight_format, or NULL */
};

/* Reads the quant_state JSON. Apart from the offset it repeats what the shapes showed, and must agree with them. */
static int read_state(const struct storage *storage, float *ret_offset, struct err *err)
{
    const struct bnb *bnb = storage->bnb;
    char text[MAX_STATE_BYTES];
    AUTO(json_object) *state = NULL;
    if (tensor_read(bnb->state, 0, bnb->state->size, text, err) < 0)
        return -1;
    if (json_parse((struct str){ text, bnb->state->size }, &state, err) < 0)
        return err_wrap(err, "%s: tensor %s", bnb->state->file, bnb->state->name);

    struct json_object *shape = json_get(state, "shape"), *offset = json_get(state, "nested_offset");
    size_t rank = json_length(shape);
    if (json_object_get_int64(json_item(shape, rank - 1)) != storage->cols ||
        json_object_get_int64(json_item(shape, rank - 2)) != storage->rows)
        return tensor_refuse(bnb->state, err, ERR_BAD_CHECKPOINT,
                             "it gives the shape %.60s, but config.json calls for [%d, %d]",
                             json_object_to_json_string(shape), storage->rows, storage->cols);
    int64_t block = json_integer(state, "blocksize", 0),
            count = (int64_t)storage->matrices * storage->rows * storage->cols;
    if ((block != bnb->block && MIN(block, bnb->block) < count) ||
        (bnb->nested_absmax && (json_integer(state, "nested_blocksize", 0) != NESTED_BLOCK || !json_is_number(offset))))
        return tensor_refuse(bnb->state, err, ERR_BAD_CHECKPOINT, "its block sizes do not fit the shape of %s",
                             bnb->absmax->name);
    *ret_offset = (float)json_object_get_double(offset);
    return 0;
}

static int read_nested(const struct bnb *bnb, uint64_t first, size_t count, float offset, struct staging *staging,
                       float *scales, struct err *err)
{
    float table[NESTED_CODES], outer = 0;
    uint8_t *codes = scratch_reserve(&staging->raw, count);
    if (tensor_read(bnb->nested_table, 0, sizeof table, table, err) < 0 ||
        tensor_read(bnb->absmax, first, count, codes, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if ((i == 0 || (first + i) % NESTED_BLOCK == 0) &&
            tensor_read(bnb->nested_absmax, (first + i) / NESTED_BLOCK * sizeof outer, sizeof outer, &outer, err) < 0)
            return -1;
        scales[i] = table[codes[i]] * outer + offset;
    }
    return 0;
}

/* Reads the scales of some blocks, and fills in the staging's table. Returns NULL after an error. */
static const float *read_scales(const struct storage *storage, uint64_t first, size_t count, struct staging *staging,
                                struct err *err)
{
    const struct bnb *bnb = storage->bnb;
    float offset, *scales = scratch_reserve(&staging->offsets, count * sizeof *scales);
    if (read_state(storage, &offset, err) < 0 ||
        tensor_read(bnb->table, 0, sizeof staging->table, staging->table, err) < 0 ||
        (bnb->nested_absmax
             ? read_nested(bnb, first, count, offset, staging, scales, err)
             : tensor_read(bnb->absmax, first * sizeof *scales, count * sizeof *scales, scales, err)) < 0)
        return NULL;
    for (size_t i = 0; i < COUNT(staging->table); i++) {
        if (!(fabsf(staging->table[i]) <= 1)) {
            tensor_refuse(bnb->table, err, ERR_BAD_CHECKPOINT, "its values must be from -1 to 1");
            return NULL;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(scales[i])) {
            tensor_refuse_nan(bnb->nested_absmax ?: bnb->absmax, err);
            return NULL;
        }
    }
    return scales;
}

static int read_codes(const struct storage *storage, struct rows rows, struct staging *staging,
                      struct unpacked *unpacked, struct err *err)
{
    size_t cols = storage->cols, block = storage->bnb->block, group = storage->encoding.group;
    uint64_t first = rows.first * cols, end = first + ((size_t)(rows.count - 1) * rows.step + 1) * cols;
    const float *scales = read_scales(storage, first / block, howmany(end, block) - first / block, staging, err);
    size_t size = howmany(end, 2) - first / 2;
    uint8_t *stored = scratch_reserve(&staging->raw, size);
    if (!scales || tensor_read(storage->values, first / 2, size, stored, err) < 0)
        return -1;

    unpacked->table = staging->table;
    unpacked->values = scratch_reserve(&staging->values, element_bytes(storage->encoding.values, rows.count * cols));
    unpacked->scales = scratch_reserve(&staging->scales, group ? rows.count * cols / group * sizeof(float) : 0);
    float *floats = group ? unpacked->scales : unpacked->values;
    uint8_t *codes = unpacked->values;
    for (uint64_t row = first; row < end; row += rows.step * cols) {
        /* The first of two codes is in the high half of their byte. */
        const uint8_t *pairs = stored + (row / 2 - first / 2);
        for (size_t i = 0; i < cols / 2 && group; i++)
            *codes++ = (uint8_t)(pairs[i] << 4 | pairs[i] >> 4);
        for (uint64_t i = row; i < row + cols; i += MAX(group, 1))
            *floats++ = scales[i / block - first / block] *
                        (group ? 1 : staging->table[stored[i / 2 - first / 2] >> (i % 2 ? 0 : 4) & 15]);
    }
    return 0;
}

static int expect_list(const struct tensor *tensor, const char *dtype, uint64_t count, struct err *err)
{
    if (!tensor)
        return -1;
    if (!tensor_is(tensor, dtype) || tensor->size != count * (strcmp(dtype, "F32") == 0 ? sizeof(float) : 1))
        return tensor_refuse(tensor, err, ERR_BAD_CHECKPOINT, "its type or shape is wrong: it must hold %llu of %s",
                             (unsigned long long)count, dtype);
    return 0;
}

static int find_scales(const struct format_ctx *ctx, struct bnb *bnb, uint64_t count)
{
    const char *name = ctx->storage->values->name;
    if (!(bnb->absmax = format_require(ctx, name, ".absmax")))
        return -1;
    bool nested = tensor_is(bnb->absmax, "U8");
    uint64_t blocks = bnb->absmax->size / (nested ? 1 : sizeof(float));
    for (bnb->block = MOST_BLOCK; bnb->block > LEAST_BLOCK && howmany(count, bnb->block) < blocks;)
        bnb->block /= 2;
    if (expect_list(bnb->absmax, nested ? "U8" : "F32", howmany(count, bnb->block), ctx->err) < 0 ||
        expect_list(bnb->table = format_require(ctx, name, ".quant_map"), "F32", 16, ctx->err) < 0)
        return -1;
    if (!nested)
        return 0;
    bnb->nested_table = format_require(ctx, name, ".nested_quant_map");
    if (expect_list(bnb->nested_table, "F32", NESTED_CODES, ctx->err) < 0)
        return -1;
    bnb->nested_absmax = format_require(ctx, name, ".nested_absmax");
    return expect_list(bnb->nested_absmax, "F32", howmany(blocks, NESTED_BLOCK), ctx->err);
}

int format_bnb4(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    const struct tensor *values = storage->values;
    struct bnb *bnb = arena_alloc(ctx->arena, 1, sizeof *bnb);
    uint64_t count = (uint64_t)storage->matrices * storage->rows * storage->cols;
    if (storage->transposed || values->size != howmany(count, 2)) /* the dtype is whatever the writer chose */
        return tensor_refuse(values, ctx->err, ERR_BAD_CHECKPOINT,
                             "its shape does not fit the %d rows of %d 4-bit values that config.json calls for",
                             storage->rows, storage->cols);
    bnb->state = format_find(ctx, values->name, ".quant_state.bitsandbytes__nf4");
    storage->label = bnb->state ? "NF4" : "FP4";
    if (!bnb->state && !(bnb->state = format_require(ctx, values->name, ".quant_state.bitsandbytes__fp4")))
        return -1;
    if (bnb->state->size > MAX_STATE_BYTES)
        return tensor_refuse(bnb->state, ctx->err, ERR_BAD_CHECKPOINT, "it is over %d bytes", MAX_STATE_BYTES);
    if (find_scales(ctx, bnb, count) < 0)
        return -1;

    /* A group is as much of a block as always lies in one row. No kernel takes one of under 16, so rows that are not a
     * multiple of that are widened. */
    int group = MIN(MIN(storage->cols & -storage->cols, bnb->block), MAX_GROUP);
    storage->encoding =
        group >= 16 ? (struct encoding){ ELEMENT_TABLE4, ELEMENT_F32, group } : (struct encoding){ ELEMENT_F32 };
    storage->bnb = bnb;
    storage->read = read_codes;
    return 0;
}

static int read_int8(const struct storage *storage, struct rows rows, struct staging *staging,
                     struct unpacked *unpacked, struct err *err)
{
    const struct tensor *tiling = storage->bnb->tiling;
    uint8_t format = 0;
    if ((tiling && tensor_read(tiling, 0, MIN(tiling->size, 1), &format, err) < 0) ||
        storage_read(storage, rows, staging, unpacked, err) < 0)
        return -1;
    if (format)
        return tensor_refuse(tiling, err, ERR_UNSUPPORTED,
                             "the weights are tiled for an old GPU; save them again with a newer bitsandbytes");
    uint8_t *codes = unpacked->values;
    for (size_t i = 0; i < (size_t)rows.count * storage->cols; i++)
        codes[i] ^= 0x80;
    return 0;
}

int format_int8(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    struct bnb *bnb = arena_alloc(ctx->arena, 1, sizeof *bnb);
    bnb->tiling = format_find(ctx, ctx->spec->module, ".weight_format");
    storage->label = "INT8";
    storage->encoding = (struct encoding){ ELEMENT_UINT8, .zero = 128 };
    storage->bnb = bnb;
    storage->read = read_int8;
    const struct tensor *peaks = format_require(ctx, ctx->spec->module, ".SCB");
    if (!peaks || format_expect_shape(ctx, storage->values, storage->rows, storage->cols) < 0 ||
        format_expect_shape(ctx, peaks, storage->rows, 1) < 0)
        return -1;
    return format_row_scales(ctx, peaks, 1.0f / 127);
}
