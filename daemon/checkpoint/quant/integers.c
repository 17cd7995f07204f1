/* GPTQ, AWQ and the integers of compressed-tensors. In all three, weight = scale * (code - zero point), with a scale
 * and a zero point for each group of a row. They differ in how their tensors lie:
 *
 *                    codes                         scales           zero points
 *   GPTQ             [cols * bits / 32][rows]      [groups][rows]   [groups][rows * bits / 32]
 *   AWQ              [cols][rows / 8]              [groups][rows]   [groups][rows / 8]
 *   pack-quantized   [rows][cols * bits / 32]      [rows][groups]   [rows * bits / 32][groups], as below, or none
 *   int-quantized    [rows][cols], signed bytes    [rows][groups]   [rows][groups], signed bytes, or none
 *
 * Along a packed axis, 32-bit words make one stream of bits, lowest first. AWQ also shuffles each word's nibbles.
 *
 * The kernels have an offset for each group, and no zero point. Its value, -scale * zero point, is exact only in F32,
 * so the scales of an asymmetric matrix are widened. */
#include "checkpoint/unpacked.h"

#include <math.h>

enum packing { GPTQ, AWQ, PACK_QUANTIZED, INT_QUANTIZED };
enum { WORD_BITS = 32, NIBBLES = 8 };

struct integers {
    enum packing packing;
    int bits;
    int groups, group_size;             /* as stored; the encoding's groups may be shorter */
    bool lone_scale;                    /* one scale, and at most one zero point, serve a whole matrix */
    bool zeros_less_one;                /* GPTQ's first format */
    const struct tensor *zeros, *g_idx; /* either may be NULL */
};

/* Which nibble of an AWQ word holds each of its eight rows. */
static const int awq_nibble[NIBBLES] = { 0, 4, 1, 5, 2, 6, 3, 7 };

static int words_for(int64_t count, int bits)
{
    return (int)howmany(count * bits, WORD_BITS);
}

/* Reading. */

struct reading {
    const struct storage *storage;
    struct rows rows; /* numbered within the matrix */
    int64_t matrix, last;
    struct staging *staging;
    struct err *err;
};

/* Lines `first` to `last` of one matrix's `height`, each of `width` items of `unit` bytes. A line is a row, or a word
 * of rows. In a transposed storage the lines are the tensor's last axis. */
struct slab {
    int64_t height, first, last, width;
    size_t unit;
    const char *at;
    size_t line_pitch, item_pitch;
};

/* The slab lies in the staging's `raw` until the next one is read. */
static int read_slab(const struct reading *r, const struct tensor *tensor, struct slab *slab)
{
    size_t lines = slab->last - slab->first + 1, unit = slab->unit, size = lines * slab->width * unit;
    uint64_t start = r->matrix * slab->height * slab->width * unit;
    char *into = scratch_reserve(&r->staging->raw, size);
    bool transposed = r->storage->transposed;
    slab->at = into;
    slab->line_pitch = transposed ? unit : slab->width * unit;
    slab->item_pitch = transposed ? lines * unit : unit;
    if (!transposed || lines == (size_t)slab->height)
        return tensor_read(tensor, start + slab->first * slab->line_pitch, size, into, r->err);
    for (int64_t item = 0; item < slab->width; item++, into += lines * unit)
        if (tensor_read(tensor, start + (item * slab->height + slab->first) * unit, lines * unit, into, r->err) < 0)
            return -1;
    return 0;
}

static const char *slab_item(const struct slab *slab, int64_t line, int64_t item)
{
    return slab->at + (line - slab->first) * slab->line_pitch + item * slab->item_pitch;
}

static uint32_t slab_word(const struct slab *slab, int64_t line, int64_t item)
{
    uint32_t word;
    memcpy(&word, slab_item(slab, line, item), sizeof word);
    return word;
}

/* Transposes a square of 8 by 8 nibbles, by swapping ever smaller corners. */
static inline void transpose_nibbles(uint32_t words[NIBBLES])
{
    static const uint32_t masks[] = { [1] = 0x0f0f0f0f, [2] = 0x00ff00ff, [4] = 0x0000ffff };
#pragma GCC unroll 3
    for (int side = 4; side > 0; side /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < NIBBLES; i++) {
            if (i & side)
                continue;
            uint32_t differing = (words[i] >> 4 * side ^ words[i + side]) & masks[side];
            words[i + side] ^= differing;
            words[i] ^= differing << 4 * side;
        }
    }
}

/* Gives each of the slab's words of rows eight rows of `pitch` words. */
static void untangle_awq(const struct slab *slab, uint32_t *to, size_t pitch)
{
    for (int64_t line = slab->first; line <= slab->last; line++, to += NIBBLES * pitch) {
        for (int64_t col = 0; col < slab->width; col += NIBBLES) {
            uint32_t square[NIBBLES];
            for (int i = 0; i < NIBBLES; i++)
                square[i] = col + i < slab->width ? slab_word(slab, line, col + i) : 0;
            transpose_nibbles(square);
            for (int i = 0; i < NIBBLES; i++)
                to[i * pitch + col / NIBBLES] = square[awq_nibble[i]];
        }
    }
}

/* Gives each of the slab's rows its words. A panel of rows at a time keeps both sides in the cache. */
static void untangle_gptq(const struct slab *slab, uint32_t *to)
{
    for (int64_t first = slab->first; first <= slab->last; first += PANEL)
        for (int64_t word = 0; word < slab->width; word++)
            for (int64_t row = first; row <= MIN(first + PANEL - 1, slab->last); row++)
                to[(row - slab->first) * slab->width + word] = slab_word(slab, row, word);
}

static int read_codes(const struct reading *r, struct unpacked *unpacked)
{
    const struct storage *storage = r->storage;
    enum packing packing = storage->integers->packing;
    int words = words_for(storage->cols, storage->integers->bits), per_line = packing == AWQ ? NIBBLES : 1;
    struct slab slab = { howmany(storage->rows, per_line), r->rows.first / per_line, r->last / per_line,
                         packing == AWQ || packing == INT_QUANTIZED ? storage->cols : words,
                         packing == INT_QUANTIZED ? 1 : sizeof(uint32_t) };
    if (read_slab(r, storage->values, &slab) < 0)
        return -1;
    size_t pitch = packing == INT_QUANTIZED ? slab.line_pitch : words * sizeof(uint32_t);
    unpacked->values = scratch_reserve(&r->staging->values, (slab.last - slab.first + 1) * per_line * pitch);
    if (packing == AWQ)
        untangle_awq(&slab, unpacked->values, words);
    else if (packing == GPTQ)
        untangle_gptq(&slab, unpacked->values);

    /* Keeps only the wanted rows, without the padding of their last words. */
    char *to = unpacked->values;
    const char *from = (storage->transposed ? to : slab.at) + r->rows.first % per_line * pitch;
    size_t row_bytes = element_bytes(storage->encoding.values, storage->cols), count = r->rows.count;
    for (size_t i = 0; i < count; i++)
        memmove(to + i * row_bytes, from + i * r->rows.step * pitch, row_bytes);
    for (size_t i = 0; packing == INT_QUANTIZED && i < count * row_bytes; i++)
        ((uint8_t *)to)[i] ^= 0x80;
    return 0;
}

/* How many scales a row has in the encoding. */
static int scales_in_row(const struct storage *storage)
{
    return storage->encoding.group ? howmany(storage->cols, storage->encoding.group) : 1;
}

/* The stored group in which one of the encoding's groups lies. */
static int stored_group(const struct storage *storage, int group)
{
    return group * storage->encoding.group / storage->integers->group_size;
}

/* The slab of a tensor with an item for each group of each row, or a lone one. */
static struct slab slab_of_groups(const struct reading *r, size_t unit)
{
    const struct integers *integers = r->storage->integers;
    return integers->lone_scale ? (struct slab){ 1, 0, 0, 1, unit }
                                : (struct slab){ r->storage->rows, r->rows.first, r->last, integers->groups, unit };
}

static int64_t line_of_groups(const struct reading *r, int index)
{
    return r->storage->integers->lone_scale ? 0 : r->rows.first + (int64_t)index * r->rows.step;
}

static int read_scales(const struct reading *r, struct unpacked *unpacked)
{
    const struct storage *storage = r->storage;
    enum element element = tensor_element(storage->scales);
    struct slab slab = slab_of_groups(r, element_bytes(element, 1));
    if (read_slab(r, storage->scales, &slab) < 0)
        return -1;
    int width = scales_in_row(storage);
    size_t unit = element_bytes(storage->encoding.scales, 1);
    void *scales = scratch_reserve(&r->staging->scales, unit * r->rows.count * width);
    char *to = scales;
    for (int i = 0; i < r->rows.count; i++) {
        for (int group = 0; group < width; group++, to += unit) {
            const char *stored = slab_item(&slab, line_of_groups(r, i), stored_group(storage, group));
            float scale = element_value(element, stored, 0);
            if (!isfinite(scale))
                return tensor_refuse_nan(storage->scales, r->err);
            if (unit == sizeof scale)
                memcpy(to, &scale, sizeof scale);
            else
                memcpy(to, stored, sizeof(uint16_t));
        }
    }
    if (storage->encoding.row_scales)
        unpacked->row_scales = scales;
    else
        unpacked->scales = scales;
    return 0;
}

/* GPTQModel takes GPTQ's 1 from all of a word's zero points in one subtraction, so a zero point of 0 borrows from the
 * next. One addition undoes that. At 3 bits, each zero point wraps around by itself. */
static int packed_zero(const struct integers *integers, const struct slab *slab, int64_t row, int group)
{
    int bits = integers->bits;
    uint32_t mask = (1u << bits) - 1;
    int64_t bit = (integers->packing == AWQ ? row - row % NIBBLES + awq_nibble[row % NIBBLES] : row) * bits;
    uint64_t stream = slab_word(slab, bit / WORD_BITS, group);
    if (bit % WORD_BITS + bits > WORD_BITS)
        stream |= (uint64_t)slab_word(slab, bit / WORD_BITS + 1, group) << WORD_BITS;
    if (integers->zeros_less_one)
        stream += bits == 3 ? 1u << bit % WORD_BITS : UINT32_MAX / mask;
    return (int)(stream >> bit % WORD_BITS & mask);
}

/* Makes offsets of the zero points. A symmetric GPTQ matrix has none, and its zero points are only checked. */
static int read_zeros(const struct reading *r, struct unpacked *unpacked)
{
    const struct storage *storage = r->storage;
    const struct integers *integers = storage->integers;
    int bits = integers->bits, middle = 1 << (bits - 1), width = scales_in_row(storage);
    bool packed = tensor_is(integers->zeros, "I32");
    struct slab slab = packed ? (struct slab){ words_for(storage->rows, bits), r->rows.first * bits / WORD_BITS,
                                               words_for(r->last + 1, bits) - 1, integers->groups, sizeof(uint32_t) }
                              : slab_of_groups(r, 1);
    if (read_slab(r, integers->zeros, &slab) < 0)
        return -1;
    const float *scales = unpacked->scales;
    float *offsets = scratch_reserve(&r->staging->offsets, sizeof *offsets * r->rows.count * width);
    unpacked->offsets = offsets;
    for (int i = 0; i < r->rows.count; i++) {
        for (int group = 0; group < width; group++) {
            int64_t row = line_of_groups(r, i);
            int stored = stored_group(storage, group);
            int zero = packed ? packed_zero(integers, &slab, row, stored)
                              : middle + *(const int8_t *)slab_item(&slab, row, stored);
            if (!storage->encoding.offsets && zero != middle)
                return tensor_refuse(integers->zeros, r->err, ERR_BAD_CHECKPOINT,
                                     "it has a zero point of %d, but config.json's sym calls for %d; correct sym or "
                                     "checkpoint_format there",
                                     zero, middle);
            if (storage->encoding.offsets && !isfinite(*offsets++ = *scales++ * (float)-zero))
                return tensor_refuse_nan(storage->scales, r->err);
        }
    }
    return 0;
}

/* g_idx gives each column's group. compressed-tensors fills it with -1 where it is not used. */
static int read_order(const struct reading *r, struct unpacked *unpacked)
{
    const struct integers *integers = r->storage->integers;
    int cols = r->storage->cols, size = integers->group_size;
    struct slab slab = { 1, 0, 0, cols, sizeof(int32_t) };
    if (read_slab(r, integers->g_idx, &slab) < 0)
        return -1;
    int32_t *order = scratch_reserve(&r->staging->order, (cols + integers->groups) * sizeof *order);
    int32_t *counts = memset(order + cols, 0, integers->groups * sizeof *counts);
    for (int col = 0; col < cols; col++) {
        int32_t group = (int32_t)slab_word(&slab, 0, col);
        if (group == -1 && integers->packing != GPTQ)
            group = col / size;
        if (group < 0 || group >= integers->groups || counts[group] == MIN(size, cols - group * size))
            return tensor_refuse(integers->g_idx, r->err, ERR_BAD_CHECKPOINT,
                                 "it does not divide the %d columns into groups of %d; use another build", cols, size);
        if (group != col / size && !r->storage->encoding.permuted)
            return tensor_refuse(integers->g_idx, r->err, ERR_BAD_CHECKPOINT,
                                 "it is in act-order, but config.json does not say so; set desc_act to true and "
                                 "static_groups to false there");
        order[group * size + counts[group]++] = col;
    }
    unpacked->order = order;
    return 0;
}

static int read_integers(const struct storage *storage, struct rows rows, struct staging *staging,
                         struct unpacked *unpacked, struct err *err)
{
    struct reading r = { storage, rows, rows.first / storage->rows, .staging = staging, err };
    r.rows.first %= storage->rows;
    r.last = r.rows.first + (int64_t)(rows.count - 1) * rows.step;
    if ((storage->integers->g_idx && read_order(&r, unpacked) < 0) || read_codes(&r, unpacked) < 0 ||
        read_scales(&r, unpacked) < 0)
        return -1;
    if (storage->encoding.permuted)
        unpacked_permute_codes(unpacked, storage->integers->bits, rows.count, storage->cols, &staging->raw);
    return storage->integers->zeros ? read_zeros(&r, unpacked) : 0;
}

/* Recognising. */

static const struct {
    enum element element;
    const char *label, *gptq_label;
} widths[] = {
    [2] = { ELEMENT_UINT2, "INT2", "GPTQ2" }, [3] = { ELEMENT_UINT3, "INT3", "GPTQ3" },
    [4] = { ELEMENT_UINT4, "INT4", "GPTQ4" }, [5] = { ELEMENT_UINT5, "INT5" },
    [6] = { ELEMENT_UINT6, "INT6" },          [8] = { ELEMENT_UINT8, "INT8", "GPTQ8" },
};

static int expect_type(const struct format_ctx *ctx, const struct tensor *tensor, const char *dtype)
{
    if (tensor_is(tensor, dtype))
        return 0;
    return tensor_refuse(tensor, ctx->err, ERR_UNSUPPORTED, "it is %s, and moed reads it only as %s", tensor->dtype,
                         dtype);
}

/* The length of a row in words gives the bits, unless the row is so short that several fit. */
static int find_bits(const struct format_ctx *ctx, struct integers *integers)
{
    const struct storage *storage = ctx->storage;
    int fitting = 0;
    for (int bits = 1; bits < (int)COUNT(widths); bits++)
        if (format_shape_fits(ctx, storage->values, storage->rows, words_for(storage->cols, bits)))
            integers->bits = bits, fitting++;
    if (fitting != 1)
        return tensor_refuse(storage->values, ctx->err, ERR_BAD_CHECKPOINT,
                             "its shape does not show how it packs the %d rows of %d values that config.json calls for",
                             storage->rows, storage->cols);
    if (!(integers->packing == GPTQ ? widths[integers->bits].gptq_label : widths[integers->bits].label))
        return tensor_refuse(storage->values, ctx->err, ERR_UNSUPPORTED,
                             "its shape means %d bits, which moed does not run in this format; use a build in 4 or 8",
                             integers->bits);
    return 0;
}

/* A row's last group may be short. Only one power of two cuts a row into a given number of groups above one. */
static int find_groups(const struct format_ctx *ctx, struct integers *integers)
{
    const struct storage *storage = ctx->storage;
    const struct tensor *scales = storage->scales;
    if (!element_is_float(tensor_element(scales)))
        return tensor_refuse(scales, ctx->err, ERR_BAD_CHECKPOINT, "it is %s, and such scales must be floats",
                             scales->dtype);
    integers->lone_scale = !storage->transposed && storage->rows > 1 && format_shape_fits(ctx, scales, 1, 1);
    for (integers->group_size = STEP;; integers->group_size *= 2) {
        integers->groups = howmany(storage->cols, integers->group_size);
        if (integers->lone_scale ? integers->groups == 1
                                 : format_shape_fits(ctx, scales, storage->rows, integers->groups))
            return 0;
        if (integers->groups == 1)
            return tensor_refuse(scales, ctx->err, ERR_BAD_CHECKPOINT,
                                 "its shape does not fit %d rows of %d values, in groups of a power of two from %d up",
                                 storage->rows, storage->cols, STEP);
    }
}

static int check_zeros(const struct format_ctx *ctx, const struct integers *integers)
{
    int rows = ctx->storage->rows;
    bool packed = ctx->storage->transposed ||
                  (integers->packing == PACK_QUANTIZED && !integers->lone_scale && !tensor_is(integers->zeros, "I8"));
    if (expect_type(ctx, integers->zeros, packed ? "I32" : "I8") < 0)
        return -1;
    if (integers->lone_scale)
        rows = 1;
    return format_expect_shape(ctx, integers->zeros, packed ? words_for(rows, integers->bits) : rows, integers->groups);
}

/* Finishes a storage whose bits are known, and whose tensors are found. */
static int take_integers(const struct format_ctx *ctx, struct integers integers, bool symmetric)
{
    struct storage *storage = ctx->storage;
    if (find_groups(ctx, &integers) < 0 || (integers.zeros && check_zeros(ctx, &integers) < 0))
        return -1;
    if (integers.g_idx &&
        (expect_type(ctx, integers.g_idx, "I32") < 0 || format_expect_shape(ctx, integers.g_idx, 1, storage->cols) < 0))
        return -1;
    if (!integers.g_idx && integers.groups > 1 && ctx->spec->gptq.act_order)
        return tensor_refuse(storage->values, ctx->err, ERR_BAD_CHECKPOINT,
                             "config.json says that it is in act-order, but its g_idx is missing; download it again");
    enum element codes = widths[integers.bits].element;
    int group = MIN(integers.group_size, MAX_GROUP), middle = 1 << (integers.bits - 1);
    if (!symmetric)
        storage->encoding = (struct encoding){ codes, ELEMENT_F32, group, .offsets = true };
    else if (integers.groups == 1)
        storage->encoding = (struct encoding){ codes, ELEMENT_F32, .zero = middle, .row_scales = true };
    else
        storage->encoding = (struct encoding){ codes, tensor_element(storage->scales), group, .zero = middle };
    storage->encoding.permuted =
        integers.g_idx && integers.groups > 1 && (integers.packing != GPTQ || ctx->spec->gptq.act_order);
    storage->integers = memcpy(arena_alloc(ctx->arena, 1, sizeof integers), &integers, sizeof integers);
    storage->read = read_integers;
    return 0;
}

int format_qweight(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    const char *module = ctx->spec->module;
    struct integers integers = { GPTQ, .g_idx = format_find(ctx, module, ".g_idx") };
    storage->transposed = true;
    if (expect_type(ctx, storage->values, "I32") < 0 || !(storage->scales = format_require(ctx, module, ".scales")) ||
        !(integers.zeros = format_require(ctx, module, ".qzeros")))
        return -1;
    if (storage->rows % NIBBLES == 0 &&
        format_shape_fits(ctx, storage->values, storage->rows / NIBBLES, storage->cols) &&
        storage->values->shape[MAX(storage->values->rank, 1) - 1] != storage->rows) {
        integers.packing = AWQ;
        integers.bits = 4;
        storage->label = "AWQ4";
        return take_integers(ctx, integers, false);
    }
    if (find_bits(ctx, &integers) < 0)
        return -1;
    integers.zeros_less_one = !ctx->spec->gptq.v2;
    storage->label = widths[integers.bits].gptq_label;
    return take_integers(ctx, integers, ctx->spec->gptq.symmetric);
}

int format_compressed_integers(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    const char *module = ctx->spec->module;
    struct integers integers = { tensor_is(storage->values, "I8") ? INT_QUANTIZED : PACK_QUANTIZED, 8,
                                 .zeros = format_find(ctx, module, ".weight_zero_point"),
                                 .g_idx = format_find(ctx, module, ".weight_g_idx") };
    if (!(storage->scales = format_require(ctx, module, ".weight_scale")))
        return -1;
    if (integers.packing == INT_QUANTIZED ? format_expect_shape(ctx, storage->values, storage->rows, storage->cols) < 0
                                          : find_bits(ctx, &integers) < 0)
        return -1;
    storage->label = widths[integers.bits].label;
    return take_integers(ctx, integers, !integers.zeros);
}
