/* MLX: rows of bits in U32, with `scales` and, for its affine mode, `biases`. The shapes give the bits and the group,
 * so the config's settings and overrides, which could only disagree with them, are not read. */
#include "checkpoint/storage.h"

static int64_t last_size(const struct tensor *tensor)
{
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

static int take_affine(const struct format_ctx *ctx, int bits, int group)
{
    static const struct {
        enum element element;
        const char *label;
    } sizes[9] = {
        [2] = { ELEMENT_UINT2, "AFFINE2" }, [3] = { ELEMENT_UINT3, "AFFINE3" }, [4] = { ELEMENT_UINT4, "AFFINE4" },
        [5] = { ELEMENT_UINT5, "AFFINE5" }, [6] = { ELEMENT_UINT6, "AFFINE6" }, [8] = { ELEMENT_UINT8, "AFFINE8" }
    };
    struct storage *storage = ctx->storage;
    if (!sizes[bits].label || group < STEP)
        return tensor_refuse(storage->values, ctx->err, ERR_BAD_CHECKPOINT,
                             "its shape and that of its scales mean %d bits in groups of %d, which MLX does not write",
                             bits, group);
    storage->label = sizes[bits].label;
    storage->encoding =
        (struct encoding){ sizes[bits].element, tensor_element(storage->scales), group, .offsets = true };
    if (!(storage->offsets = format_require(ctx, ctx->spec->module, ".biases")))
        return -1;
    if (!tensor_is(storage->offsets, storage->scales->dtype))
        return tensor_refuse(storage->offsets, ctx->err, ERR_BAD_CHECKPOINT, "it is %s, but its scales are %s",
                             storage->offsets->dtype, storage->scales->dtype);
    return format_expect_shape(ctx, storage->offsets, storage->rows, storage->cols / group);
}

static int take_narrow_floats(const struct format_ctx *ctx, int bits, int group)
{
    struct storage *storage = ctx->storage;
    if (!tensor_is(storage->scales, "U8") || !(group == 32 ? bits == 4 || bits == 8 : group == 16 && bits == 4))
        return tensor_refuse(storage->scales, ctx->err, ERR_BAD_CHECKPOINT,
                             "it is %s, for %d bits in groups of %d, which is none of MLX's modes",
                             storage->scales->dtype, bits, group);
    storage->label = group == 16 ? "NVFP4" : bits == 4 ? "MXFP4" : "MXFP8";
    storage->encoding =
        (struct encoding){ bits == 4 ? ELEMENT_E2M1 : ELEMENT_E4M3, group == 16 ? ELEMENT_E4M3 : ELEMENT_E8M0, group };
    const struct tensor *global = format_find(ctx, ctx->spec->module, ".global_scale");
    return global ? format_row_scales(ctx, global, 1.0f / (6 * 448)) : 0; /* the largest E2M1 and E4M3 */
}

int format_mlx(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    if (!(storage->scales = format_require(ctx, ctx->spec->module, ".scales")))
        return -1;
    int64_t words = last_size(storage->values), groups = last_size(storage->scales), cols = storage->cols;
    if (storage->transposed || words < 1 || words > cols / 4 || words * 32 % cols)
        return tensor_refuse(storage->values, ctx->err, ERR_BAD_CHECKPOINT,
                             "its shape does not fit the rows of %d values that config.json calls for", storage->cols);
    if (groups < 1 || cols % groups || !powerof2(cols / groups) || cols / groups > MAX_GROUP)
        return tensor_refuse(storage->scales, ctx->err, ERR_BAD_CHECKPOINT,
                             "its shape does not fit groups in rows of %d values", storage->cols);
    if (format_expect_shape(ctx, storage->values, storage->rows, words) < 0 ||
        format_expect_shape(ctx, storage->scales, storage->rows, groups) < 0)
        return -1;
    int bits = (int)(words * 32 / cols), group = (int)(cols / groups);
    return element_is_float(tensor_element(storage->scales)) ? take_affine(ctx, bits, group)
                                                             : take_narrow_floats(ctx, bits, group);
}
