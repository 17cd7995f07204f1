/* Plain floats, and the narrow floats that come with scales: MXFP4, NVFP4 and FP8, as OpenAI, ModelOpt,
 * compressed-tensors and DeepSeek store them. */
#include "checkpoint/storage.h"

int format_floats(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    storage->label = storage->values->dtype;
    storage->encoding.values = tensor_element(storage->values);
    return format_expect_shape(ctx, storage->values, storage->rows, storage->cols);
}

/* `X.weight` has `X.weight_scale`, and a bare `X` has `X_weight_scale` or `X_scale`. */
static const struct tensor *scales_named(const struct format_ctx *ctx, const char *suffix)
{
    AUTO_FREE char *stem = xformat("%s_weight", ctx->spec->module);
    const struct tensor *tensor = format_find(ctx, stem, suffix);
    return tensor ? tensor : format_find(ctx, ctx->storage->values->name, suffix);
}

static const struct tensor *require_scales(const struct format_ctx *ctx, const char *suffix)
{
    const struct tensor *tensor = scales_named(ctx, suffix);
    return tensor ? tensor : format_require(ctx, ctx->storage->values->name, suffix);
}

static bool is_exponent(const struct tensor *scales)
{
    return tensor_is(scales, "U8") || tensor_is(scales, "F8_E8M0");
}

/* OpenAI gives each block's 16 bytes a dimension of their own. */
static struct tensor with_whole_rows(struct tensor blocks)
{
    if (blocks.rank >= 2 && blocks.size > 0 && blocks.shape[blocks.rank - 1] == 16)
        blocks.shape[--blocks.rank - 1] *= 16;
    return blocks;
}

/* compressed-tensors divides NVFP4 by its global scale, where ModelOpt multiplies. */
static int take_global_divisor(const struct format_ctx *ctx)
{
    const struct tensor *global = format_require(ctx, ctx->spec->module, ".weight_global_scale");
    if (!global || format_row_scales(ctx, global, 1) < 0)
        return -1;
    ctx->storage->tiles.divisors = true;
    return 0;
}

int format_fp4(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    bool openai = ends_with(storage->values->name, "_blocks");
    bool compressed = ends_with(storage->values->name, ".weight_packed");
    storage->scales = openai       ? format_require(ctx, ctx->spec->module, "_scales")
                      : compressed ? format_require(ctx, ctx->spec->module, ".weight_scale")
                                   : require_scales(ctx, "_scale");
    if (!storage->scales)
        return -1;
    bool nvidia = tensor_is(storage->scales, "F8_E4M3");
    if (!nvidia && !is_exponent(storage->scales))
        return tensor_refuse(storage->scales, ctx->err, ERR_UNSUPPORTED,
                             "it is %s, and the scales of 4-bit floats must be U8, F8_E8M0 or F8_E4M3",
                             storage->scales->dtype);
    storage->label = nvidia ? "NVFP4" : "MXFP4";
    storage->encoding = (struct encoding){ ELEMENT_E2M1, nvidia ? ELEMENT_E4M3 : ELEMENT_E8M0, nvidia ? 16 : 32 };

    struct tensor values = openai ? with_whole_rows(*storage->values) : *storage->values;
    if (format_expect_shape(ctx, &values, storage->rows, howmany(storage->cols, 2)) < 0 ||
        format_expect_shape(ctx, storage->scales, storage->rows, howmany(storage->cols, storage->encoding.group)) < 0)
        return -1;
    if (!nvidia)
        return 0;
    if (compressed)
        return take_global_divisor(ctx);
    const struct tensor *second =
        scales_named(ctx, "_scale_2") ?: format_find_shared(ctx, ".weight_scale_2") ?: require_scales(ctx, "_scale_2");
    return second ? format_row_scales(ctx, second, 1) : -1;
}

static int take_blocks(const struct format_ctx *ctx, const struct tensor *scales)
{
    struct storage *storage = ctx->storage;
    const int *block = ctx->spec->block;
    int width = howmany(storage->cols, block[1]);
    if (storage->transposed || (width > 1 && (block[1] < STEP || block[1] > MAX_GROUP || !powerof2(block[1]))))
        return tensor_refuse(scales, ctx->err, ERR_UNSUPPORTED,
                             "blocks of FP8 must lie along rows, and be a power of two from %d to %d wide", STEP,
                             MAX_GROUP);
    if (!element_is_float(tensor_element(scales)) && !is_exponent(scales))
        return tensor_refuse(scales, ctx->err, ERR_BAD_CHECKPOINT, "it is %s, which scales cannot be", scales->dtype);
    struct tiles *tiles = &storage->tiles;
    const struct tensor_spec *spec = ctx->spec;
    *tiles = (struct tiles){ scales, block[0], .width = width, 1, MAX(spec->shards, 1) };
    if (spec->maybe_whole && format_shape_fits(ctx, scales, howmany(storage->rows, block[0]), width))
        tiles->shards = 1;
    if (spec->follows && spec->follows->tiles.shards > 1) {
        tiles->before = &spec->follows->tiles;
        tiles->shards = tiles->before->shards;
        tiles->lead = (int)(roundup(tiles->before->shard_rows, block[0]) - tiles->before->shard_rows);
    }
    tiles->shard_rows = storage->rows / tiles->shards;
    storage->encoding =
        (struct encoding){ ELEMENT_E4M3, ELEMENT_F32, width > 1 ? block[1] : 0, .row_scales = width == 1 };
    return format_expect_shape(ctx, scales, tiles->shards * tiles_in_shard(tiles), width);
}

/* compressed-tensors names the scales of blocks as it does those of rows, so the shape decides. */
static bool has_several_blocks(const struct storage *storage, const struct tensor *scales)
{
    if (storage->transposed || scales->rank < 2 || scales->rank != storage->values->rank)
        return false;
    int64_t down = scales->shape[scales->rank - 2], across = scales->shape[scales->rank - 1];
    return across > 1 || (down > 1 && down != storage->rows);
}

int format_fp8(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    storage->label = "FP8";
    storage->encoding.values = ELEMENT_E4M3;
    const struct tensor *inverse = scales_named(ctx, "_scale_inv"); /* it multiplies, whatever its name says */
    const struct tensor *scales = inverse ?: scales_named(ctx, "_scale") ?: format_find_shared(ctx, ".weight_scale");
    const struct tensor *values = storage->values;
    if (values->scale_omitted)
        return format_expect_shape(ctx, values, storage->rows, storage->cols);
    if (!scales)
        return tensor_refuse(values, ctx->err, ERR_BAD_CHECKPOINT,
                             "it is FP8, and the weights lack its scales, %s_scale or %s_scale_inv", values->name,
                             values->name);
    if (format_expect_shape(ctx, storage->values, storage->rows, storage->cols) < 0)
        return -1;
    if (is_exponent(scales) && format_shape_fits(ctx, scales, storage->rows, howmany(storage->cols, 32))) {
        storage->label = "MXFP8";
        storage->encoding = (struct encoding){ ELEMENT_E4M3, ELEMENT_E8M0, 32 };
        storage->scales = scales;
        return 0;
    }
    /* A lone scale is for the whole tensor, unless its shape says that it is one block's. */
    bool blocks = inverse ? scales->rank >= 2 : scales->rank >= 4 || has_several_blocks(storage, scales);
    return blocks ? take_blocks(ctx, scales) : format_row_scales(ctx, scales, 1);
}
