#include "checkpoint/source.h"

#include "checkpoint/ggml_types.h"
#include "checkpoint/quant/quantize.h"
#include "checkpoint/unpacked.h"

#include <fcntl.h>

static const struct tensor *find_values(const struct search *search)
{
    static const char *const suffixes[] = { ".weight", "_blocks", "" };
    const struct tensor *values = NULL;
    for (size_t i = 0; i < COUNT(suffixes) && !values; i++)
        values = search_beside(search, search->sought->module, suffixes[i]);
    return values;
}

bool source_exists(const struct checkpoint *checkpoint, const char *module)
{
    return find_values(&(struct search){ checkpoint, &(struct sought){ module } }) != NULL;
}

/* Tensors that mean a scheme which is not supported, and which would give wrong answers if they were passed over. */
static int refuse_foreign(const struct search *search)
{
    static const char *const suffixes[] = { ".qweight", ".weight_packed", ".pre_quant_scale", ".weight_zero_point" };
    for (size_t i = 0; i < COUNT(suffixes); i++) {
        const struct tensor *tensor = search_beside(search, search->sought->module, suffixes[i]);
        if (tensor)
            return tensor_refuse(tensor, search->err, ERR_UNSUPPORTED,
                                 "it belongs to GPTQ, AWQ, SmoothQuant or compressed-tensors, which moed does not run");
    }
    return 0;
}

static int recognise(const struct search *search)
{
    const struct tensor *values = search->storage->values;
    if (search_beside(search, values->name, ".absmax") || search_beside(search, values->name, ".quant_map"))
        return format_bnb4(search);
    if (element_is_float(tensor_element(values)))
        return format_floats(search);
    if (ggml_type_named(values->dtype) && ggml_type_named(values->dtype)->runs)
        return format_ggml(search);
    if (tensor_is(values, "U32"))
        return format_mlx(search);
    if (tensor_is(values, "U8"))
        return format_fp4(search);
    if (tensor_is(values, "F8_E4M3"))
        return format_fp8(search);
    if (tensor_is(values, "I8"))
        return format_int8(search);
    return err_in_file(search->err, ERR_UNSUPPORTED, values->file,
                       "tensor %s is %s, a type in which moed runs no weights", values->name, values->dtype);
}

int source_find(const struct checkpoint *checkpoint, const struct sought *sought, struct arena *arena,
                struct source *ret, struct err *err)
{
    struct storage *storage = arena_alloc(arena, 1, sizeof *storage);
    struct search search = { checkpoint, sought, storage, arena, err };
    *storage = (struct storage){ .matrices = MAX(sought->matrices, 1),
                                 sought->rows,
                                 sought->cols,
                                 .values = find_values(&search),
                                 .read = storage_read };
    if (refuse_foreign(&search) < 0)
        return -1;
    if (!storage->values)
        return err_set(err, ERR_BAD_CHECKPOINT, "the weights lack the tensor %s%s, which %s calls for", sought->module,
                       sought->vector ? "" : ".weight", checkpoint_config_name(checkpoint));
    if (sought->vector && !element_is_float(tensor_element(storage->values)))
        return err_in_file(err, ERR_UNSUPPORTED, storage->values->file, "tensor %s is %s, and must be F32, F16 or BF16",
                           storage->values->name, storage->values->dtype);
    storage->transposed = sought->bare_transposed && strcmp(storage->values->name, sought->module) == 0;
    if ((sought->vector ? format_floats(&search) : recognise(&search)) < 0)
        return -1;
    *ret = (struct source){ storage, storage->encoding, sought->rows, sought->cols, .run = sought->rows, .step = 1 };
    return 0;
}

struct source source_matrix(struct source source, int index)
{
    source.base = (int64_t)index * source.rows;
    return source;
}

struct source source_alternate(struct source source, bool odd)
{
    source.base += odd;
    source.rows /= source.step = 2;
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

static bool is_rounded(const struct source *source)
{
    return source->storage && !encoding_equal(source->encoding, source->storage->encoding);
}

const char *source_label(const struct source *source)
{
    if (is_rounded(source))
        return encoding_equal(source->encoding, encoding_q8) ? "Q8" : "Q4";
    return source->storage ? source->storage->label : "";
}

size_t source_bytes(const struct source *source)
{
    if (source->storage && source->storage->row_bytes)
        return source->rows * source->storage->row_bytes;
    return source->rows * plain_row_bytes(plain_widths(source->encoding, source->cols, false));
}

/* The rows from `first` that one call of the storage's reader can take. */
static struct rows run_from(const struct source *source, int first)
{
    int n = source->skipped + first;
    return (struct rows){ source->base + ((int64_t)(n / source->run) * source->period + n % source->run) * source->step,
                          MIN(source->rows - first, source->run - n % source->run), source->step };
}

static int round_rows(const struct source *source, struct unpacked to, const char *from, int count,
                      struct staging *staging, struct err *err)
{
    enum element element = source->storage->encoding.values;
    float *row = room_for(&staging->raw, source->cols * sizeof *row);
    for (int i = 0; i < count; i++, from += element_bytes(element, source->cols)) {
        struct unpacked one = plain_from_row(to, plain_widths(source->encoding, source->cols, false), i);
        element_widen(element, from, source->cols, row);
        if (!quantize_row(source->encoding, row, source->cols, &one))
            return tensor_refuse_nan(source->storage->values, err);
    }
    return 0;
}

static int read_plain(const struct source *source, struct staging *staging, struct unpacked *plain, struct err *err)
{
    const struct storage *storage = source->storage;
    if (run_from(source, 0).count == source->rows && !is_rounded(source))
        return storage->read(storage, run_from(source, 0), staging, plain, err);

    struct widths widths = plain_widths(source->encoding, source->cols, storage->row_bytes > 0);
    *plain = plain_in(&staging->gathered, widths, source->rows);
    for (int first = 0; first < source->rows;) {
        struct rows rows = run_from(source, first);
        struct unpacked read = { 0 }, to = plain_from_row(*plain, widths, first);
        if (storage->read(storage, rows, staging, &read, err) < 0)
            return -1;
        if (!is_rounded(source))
            plain_copy_rows(to, read, widths, rows.count);
        else if (round_rows(source, to, read.values, rows.count, staging, err) < 0)
            return -1;
        plain->table = read.table;
        first += rows.count;
    }
    return 0;
}

void source_expect(const struct source *source)
{
    enum { PIECE = 512 << 10 }; /* the system heeds only so much of one hint */
    const struct storage *storage = source->storage;
    struct rows rows = run_from(source, 0);
    if (storage->transposed || rows.count < source->rows)
        return;
    uint64_t row_bytes = storage->row_bytes ?: element_bytes(storage->encoding.values, source->cols);
    uint64_t end = MIN((rows.first + (uint64_t)rows.count * rows.step) * row_bytes, storage->values->size);
    for (uint64_t at = rows.first * row_bytes; at < end; at += PIECE)
        posix_fadvise(storage->values->fd, (off_t)(storage->values->offset + at), (off_t)MIN(end - at, PIECE),
                      POSIX_FADV_WILLNEED);
}

const void *source_pack(const struct source *source, struct staging *staging, struct err *err)
{
    struct unpacked plain = { 0 };
    if (read_plain(source, staging, &plain, err) < 0)
        return NULL;
    void *panels = room_for(&staging->result, encoding_packed_bytes(source->encoding, source->rows, source->cols));
    encoding_pack(source->encoding, &plain, source->rows, source->cols, panels);
    return panels;
}

const float *source_widen(const struct source *source, struct staging *staging, struct err *err)
{
    struct unpacked plain = { 0 };
    if (read_plain(source, staging, &plain, err) < 0)
        return NULL;
    size_t count = (size_t)source->rows * source->cols;
    float *values = room_for(&staging->result, count * sizeof *values);
    element_widen(source->encoding.values, plain.values, count, values);
    return values;
}

void staging_done(struct staging *staging)
{
    const struct room rooms[] = { staging->values, staging->scales,   staging->offsets, staging->row_scales,
                                  staging->raw,    staging->gathered, staging->result };
    for (size_t i = 0; i < COUNT(rooms); i++)
        free(rooms[i].at);
    *staging = (struct staging){ 0 };
}
