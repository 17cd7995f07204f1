#include "checkpoint/source.h"

#include "checkpoint/ggml_types.h"
#include "checkpoint/quant/quantize.h"
#include "checkpoint/unpacked.h"

#include <fcntl.h>

static const struct tensor *find_values(const struct format_ctx *ctx)
{
    static const char *const suffixes[] = { ".qweight", ".weight_packed", ".weight", "_blocks", "" };
    const struct tensor *values = NULL;
    for (size_t i = 0; i < COUNT(suffixes) && !values; i++)
        values = format_find(ctx, ctx->spec->module, suffixes[i]);
    return values;
}

bool source_exists(const struct checkpoint *checkpoint, const char *module)
{
    return find_values(&(struct format_ctx){ checkpoint, &(struct tensor_spec){ module } }) != NULL;
}

/* LLM.int8 also keeps signed bytes in .weight, but calls its scales .SCB. */
static bool has_compressed_integers(const struct format_ctx *ctx)
{
    const struct tensor *values = ctx->storage->values;
    if (ends_with(values->name, ".weight_packed"))
        return tensor_is(values, "I32");
    return tensor_is(values, "I8") && ends_with(values->name, ".weight") && format_find(ctx, values->name, "_scale");
}

/* These tensors change what the weights mean. Ignoring them would give wrong answers. */
static int refuse_other_methods(const struct format_ctx *ctx)
{
    const struct tensor *tensor = format_find(ctx, ctx->spec->module, ".pre_quant_scale");
    if (tensor)
        return tensor_refuse(tensor, ctx->err, ERR_UNSUPPORTED,
                             "it belongs to ModelOpt's AWQ or SmoothQuant, which moed does not run");
    tensor = format_find(ctx, ctx->spec->module, ".weight_zero_point");
    if (tensor && !has_compressed_integers(ctx))
        return tensor_refuse(tensor, ctx->err, ERR_UNSUPPORTED,
                             "moed applies zero points only to the integers of compressed-tensors");
    return 0;
}

static int recognise(const struct format_ctx *ctx)
{
    const struct tensor *values = ctx->storage->values;
    if (ends_with(values->name, ".qweight"))
        return format_qweight(ctx);
    if (has_compressed_integers(ctx))
        return format_compressed_integers(ctx);
    if (ends_with(values->name, ".weight_packed") && !tensor_is(values, "U8"))
        return tensor_refuse(values, ctx->err, ERR_UNSUPPORTED, "it is %s, and moed reads it only as I32 or U8",
                             values->dtype);
    if (format_find(ctx, values->name, ".absmax") || format_find(ctx, values->name, ".quant_map"))
        return format_bnb4(ctx);
    if (element_is_float(tensor_element(values)))
        return format_floats(ctx);
    if (tensor_is(values, "F8_E4M3"))
        return format_fp8(ctx);
    if (ggml_type_named(values->dtype) && ggml_type_named(values->dtype)->runs)
        return format_ggml(ctx);
    if (tensor_is(values, "U32"))
        return format_mlx(ctx);
    if (tensor_is(values, "U8"))
        return format_fp4(ctx);
    if (tensor_is(values, "I8"))
        return format_int8(ctx);
    return err_in_file(ctx->err, ERR_UNSUPPORTED, values->file, "tensor %s is %s, a type in which moed runs no weights",
                       values->name, values->dtype);
}

/* A table that was converted from FP8 to another format may still need the scale that its shards shared. */
static int apply_shared_scale(const struct format_ctx *ctx)
{
    const struct storage *storage = ctx->storage;
    const struct tensor *shared = format_find_shared(ctx, ".weight_scale");
    if (!shared || shared == storage->scales || shared == storage->tiles.tensor)
        return 0;
    if (storage->tiles.tensor || storage->read != storage_read)
        return tensor_refuse(shared, ctx->err, ERR_UNSUPPORTED,
                             "moed cannot apply it on top of the scales of %s, which is %s; use another build",
                             storage->values->name, storage->label);
    return format_row_scales(ctx, shared, 1);
}

int source_find(const struct checkpoint *checkpoint, const struct tensor_spec *spec, struct arena *arena,
                struct source *ret, struct err *err)
{
    struct storage *storage = arena_alloc(arena, 1, sizeof *storage);
    struct format_ctx ctx = { checkpoint, spec, storage, arena, err };
    *storage = (struct storage){
        .matrices = MAX(spec->matrices, 1), spec->rows, spec->cols, .values = find_values(&ctx), .read = storage_read
    };
    if (!storage->values)
        return err_set(err, ERR_BAD_CHECKPOINT, "the weights lack the tensor %s%s, which %s calls for", spec->module,
                       spec->vector ? "" : ".weight", checkpoint_config_name(checkpoint));
    if (spec->vector && !element_is_float(tensor_element(storage->values)))
        return err_in_file(err, ERR_UNSUPPORTED, storage->values->file, "tensor %s is %s, and must be F32, F16 or BF16",
                           storage->values->name, storage->values->dtype);
    if (refuse_other_methods(&ctx) < 0)
        return -1;
    storage->transposed = spec->bare_transposed && strcmp(storage->values->name, spec->module) == 0;
    if ((spec->vector ? format_floats(&ctx) : recognise(&ctx)) < 0 || apply_shared_scale(&ctx) < 0)
        return -1;
    *ret = (struct source){ storage, storage->encoding, spec->rows, spec->cols, .run = spec->rows, .step = 1 };
    return 0;
}

struct source source_matrix(struct source source, int index)
{
    source.base = (int64_t)index * source.rows;
    return source;
}

struct source source_every_other(struct source source, int first, int count)
{
    source.base += first;
    source.rows = count;
    source.step = 2;
    return source;
}

struct source source_shards(struct source source, int shards, int first, int count)
{
    source.base += first;
    source.period = source.rows / shards;
    source.run = count;
    source.rows = count * shards;
    return source;
}

struct source source_rows(struct source source, int first, int count)
{
    source.skipped += first;
    source.rows = count;
    return source;
}

static bool is_quantized_at_load(const struct source *source)
{
    return source->storage && !encoding_equal(source->encoding, source->storage->encoding);
}

const char *source_label(const struct source *source)
{
    if (is_quantized_at_load(source))
        return encoding_equal(source->encoding, encoding_q8) ? "Q8" : "Q4";
    return source->storage ? source->storage->label : "";
}

size_t source_bytes(const struct source *source)
{
    if (source->storage && source->storage->row_bytes)
        return source->rows * source->storage->row_bytes;
    return source->rows * unpacked_row_bytes(unpacked_row_sizes(source->encoding, source->cols, false));
}

/* The rows from `first` that one call of the storage's reader can take. */
static struct rows run_from(const struct source *source, int first)
{
    int n = source->skipped + first;
    return (struct rows){ source->base + ((int64_t)(n / source->run) * source->period + n % source->run) * source->step,
                          MIN(source->rows - first, source->run - n % source->run), source->step };
}

static int quantize_rows(const struct source *source, struct unpacked to, const char *from, int count,
                         struct staging *staging, struct err *err)
{
    enum element element = source->storage->encoding.values;
    float *row = scratch_reserve(&staging->raw, source->cols * sizeof *row);
    for (int i = 0; i < count; i++, from += element_bytes(element, source->cols)) {
        struct unpacked one = unpacked_from_row(to, unpacked_row_sizes(source->encoding, source->cols, false), i);
        element_widen(element, from, source->cols, row);
        if (!quantize_row(source->encoding, row, source->cols, &one))
            return tensor_refuse_nan(source->storage->values, err);
    }
    return 0;
}

int source_read(const struct source *source, struct staging *staging, struct unpacked *unpacked, struct err *err)
{
    const struct storage *storage = source->storage;
    if (run_from(source, 0).count == source->rows && !is_quantized_at_load(source))
        return storage->read(storage, run_from(source, 0), staging, unpacked, err);

    struct row_sizes sizes = unpacked_row_sizes(source->encoding, source->cols, storage->row_bytes > 0);
    *unpacked = unpacked_alloc(&staging->gathered, sizes, source->rows);
    for (int first = 0; first < source->rows;) {
        struct rows rows = run_from(source, first);
        struct unpacked read = { 0 }, to = unpacked_from_row(*unpacked, sizes, first);
        if (storage->read(storage, rows, staging, &read, err) < 0)
            return -1;
        if (!is_quantized_at_load(source))
            unpacked_copy_rows(to, read, sizes, rows.count);
        else if (quantize_rows(source, to, read.values, rows.count, staging, err) < 0)
            return -1;
        unpacked->table = read.table;
        unpacked->order = read.order;
        first += rows.count;
    }
    return 0;
}

static void prefetch_rows(const struct storage *storage, const struct tensor *tensor, struct rows rows)
{
    enum { PIECE = 512 << 10 }; /* Linux limits how much one hint reads ahead */
    uint64_t row_bytes = tensor->size / ((uint64_t)storage->matrices * storage->rows);
    uint64_t end = MIN((rows.first + (uint64_t)rows.count * rows.step) * row_bytes, tensor->size);
    for (uint64_t at = rows.first * row_bytes; at < end; at += PIECE)
        posix_fadvise(tensor->fd, (off_t)(tensor->offset + at), (off_t)MIN(end - at, PIECE), POSIX_FADV_WILLNEED);
}

void source_prefetch(const struct source *source)
{
    const struct storage *storage = source->storage;
    const struct tensor *tensors[] = { storage->values, storage->scales, storage->offsets };
    struct rows rows = run_from(source, 0);
    for (size_t i = 0; i < COUNT(tensors) && !storage->transposed && rows.count == source->rows; i++)
        if (tensors[i])
            prefetch_rows(storage, tensors[i], rows);
}

void *source_pack(const struct source *source, struct staging *staging, struct err *err)
{
    struct unpacked unpacked = { 0 };
    if (source_read(source, staging, &unpacked, err) < 0)
        return NULL;
    void *panels =
        scratch_reserve(&staging->result, encoding_packed_bytes(source->encoding, source->rows, source->cols));
    encoding_pack(source->encoding, &unpacked, source->rows, source->cols, panels);
    return panels;
}

float *source_widen(const struct source *source, struct staging *staging, struct err *err)
{
    struct unpacked unpacked = { 0 };
    if (source_read(source, staging, &unpacked, err) < 0)
        return NULL;
    size_t count = (size_t)source->rows * source->cols;
    float *values = scratch_reserve(&staging->result, count * sizeof *values);
    element_widen(source->encoding.values, unpacked.values, count, values);
    return values;
}

/* The kernels have no scales for floats, so only a table that is read by row may have one. */
static int read_float_row(const struct source *one, struct staging *staging, float *out, struct err *err)
{
    struct unpacked unpacked = { 0 };
    if (source_read(one, staging, &unpacked, err) < 0)
        return -1;
    element_widen(one->encoding.values, unpacked.values, one->cols, out);
    for (int i = 0; unpacked.row_scales && one->encoding.row_scales && i < one->cols; i++)
        out[i] *= *unpacked.row_scales;
    return 0;
}

/* Packing a row and unpacking it again widens any quantized format. */
int source_read_row(const struct source *source, int row, struct staging *staging, float *out, struct err *err)
{
    struct source one = source_rows(*source, row, 1);
    if (element_is_float(one.encoding.values))
        return read_float_row(&one, staging, out, err);
    struct matrix packed = { one.encoding, 1, one.cols, source_pack(&one, staging, err) };
    if (!packed.panels)
        return -1;
    matrix_unpack_row(&packed, 0, out);
    return 0;
}

void staging_done(struct staging *staging)
{
    const struct scratch buffers[] = { staging->values, staging->scales, staging->offsets,  staging->row_scales,
                                       staging->order,  staging->raw,    staging->gathered, staging->result };
    for (size_t i = 0; i < COUNT(buffers); i++)
        free(buffers[i].at);
    *staging = (struct staging){ 0 };
}
