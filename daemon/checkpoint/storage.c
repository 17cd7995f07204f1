/* Reading rows out of tensors. */
#include "checkpoint/storage.h"

#include "base/file.h"

#include <math.h>
#include <sys/stat.h>

static int read_unpaired(const struct tensor *tensor, uint64_t offset, size_t size, char *into, struct err *err)
{
    uint64_t row_bytes = tensor->size / (uint64_t)tensor->shape[0], run = tensor->paired_rows, half = run / 2;
    for (size_t done = 0, piece; done < size; done += piece) {
        uint64_t row = (offset + done) / row_bytes, within = (offset + done) % row_bytes;
        uint64_t stored = row - row % run + row % half * 2 + row % run / half;
        piece = MIN(size - done, row_bytes - within);
        if (file_read_at(tensor->fd, into + done, piece, tensor->offset + stored * row_bytes + within, err) < 0)
            return -1;
    }
    return 0;
}

int tensor_read(const struct tensor *tensor, uint64_t offset, size_t size, void *into, struct err *err)
{
    if (tensor->paired_rows ? read_unpaired(tensor, offset, size, into, err) < 0
                            : file_read_at(tensor->fd, into, size, tensor->offset + offset, err) < 0) {
        err_prefix(err, "tensor %s", tensor->name);
        return err_wrap_file(err, tensor->file);
    }
    float *values = into;
    for (size_t i = 0; tensor->exponentiated && i < size / sizeof *values; i++)
        values[i] = logf(-values[i]);
    return 0;
}

int tensor_check_unchanged(const struct tensor *tensor, struct err *err)
{
    if (file_written_at(tensor->fd) == tensor->written_at)
        return 0;
    return tensor_refuse(tensor, err, ERR_BAD_CHECKPOINT, "the file was changed while it was in use; ask again");
}

bool tensor_is_readable(const struct tensor *tensor)
{
    struct stat status;
    return fstat(tensor->fd, &status) < 0 || (uint64_t)status.st_size >= tensor->offset + tensor->size;
}

struct reading {
    const struct storage *storage;
    struct rows rows;
    struct staging *staging;
    struct err *err;
};

static size_t rows_spanned(struct rows rows)
{
    return (size_t)(rows.count - 1) * rows.step + 1;
}

/* Inlined with a constant `unit`. */
static inline void scatter(const char *from, size_t step, size_t count, size_t unit, char *to, size_t row_bytes)
{
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * row_bytes, from + i * step * unit, unit);
}

static int read_columns(const struct reading *r, const struct tensor *tensor, size_t row_bytes, char *into)
{
    enum element element = tensor_element(tensor);
    size_t unit = element_is_float(element) ? element_bytes(element, 1) : 1, height = r->storage->rows;
    size_t size = rows_spanned(r->rows) * unit;
    uint64_t at = r->rows.first / height * height * row_bytes + r->rows.first % height * unit;
    char *column = scratch_reserve(&r->staging->raw, size);
    for (size_t col = 0; col < row_bytes; col += unit, at += height * unit) {
        if (tensor_read(tensor, at, size, column, r->err) < 0)
            return -1;
        if (unit == 2)
            scatter(column, r->rows.step, r->rows.count, 2, into + col, row_bytes);
        else
            scatter(column, r->rows.step, r->rows.count, unit, into + col, row_bytes);
    }
    return 0;
}

/* The tuned kernels would take an 8-bit NaN for a number, and a scale is cheap to look at. Wider values are left to
 * show in the logits. */
bool storage_is_damaged(enum element element, const uint8_t *bytes, size_t size, bool scales)
{
    if (element == ELEMENT_E4M3 || element == ELEMENT_E8M0)
        return memchr(bytes, 0xff, size) || (element == ELEMENT_E4M3 && memchr(bytes, 0x7f, size));
    unsigned exponent = element == ELEMENT_F16 ? 0x7c00 : 0x7f80; /* in a float's highest two bytes */
    for (size_t unit = element_bytes(element, 1), end = unit; scales && end <= size; end += unit)
        if (((bytes[end - 1] << 8 | bytes[end - 2]) & exponent) == exponent)
            return true;
    return false;
}

/* Reads rows of a tensor that has `width` elements in each. Returns NULL after an error. */
static void *read_part(const struct reading *r, const struct tensor *tensor, enum element element, size_t width,
                       struct scratch *scratch)
{
    size_t row_bytes = element_bytes(element, width), size = rows_spanned(r->rows) * row_bytes;
    char *into = scratch_reserve(scratch, size);
    if (r->storage->transposed ? read_columns(r, tensor, row_bytes, into) < 0
                               : tensor_read(tensor, r->rows.first * row_bytes, size, into, r->err) < 0)
        return NULL;
    for (size_t i = 1; i < (size_t)r->rows.count && r->rows.step > 1 && !r->storage->transposed; i++)
        memcpy(into + i * row_bytes, into + i * r->rows.step * row_bytes, row_bytes);
    if (!storage_is_damaged(element, (uint8_t *)into, r->rows.count * row_bytes, tensor != r->storage->values))
        return into;
    tensor_refuse_nan(tensor, r->err);
    return NULL;
}

static int64_t tile_of(const struct tiles *tiles, int64_t row)
{
    return row / tiles->shard_rows * tiles_in_shard(tiles) +
           MAX(row % tiles->shard_rows - tiles->lead, 0) / tiles->rows;
}

/* Gives each row its own copy of its tile's scales. */
static int spread_tiles(const struct reading *r, const struct tiles *tiles, struct rows rows, float *scales)
{
    enum element element = tensor_is(tiles->tensor, "U8") ? ELEMENT_E8M0 : tensor_element(tiles->tensor);
    int64_t first = tile_of(tiles, rows.first);
    size_t count = tile_of(tiles, rows.first + (int64_t)rows_spanned(rows) - 1) - first + 1;
    size_t width = tiles->width, tile_bytes = element_bytes(element, width);
    char *stored = scratch_reserve(&r->staging->raw, count * tile_bytes);
    if (tensor_read(tiles->tensor, first * tile_bytes, count * tile_bytes, stored, r->err) < 0)
        return -1;
    for (int64_t row = 0; row < rows.count; row++) {
        size_t tile = tile_of(tiles, rows.first + row * rows.step) - first;
        for (size_t i = 0; i < width; i++) {
            float value = element_value(element, stored, tile * width + i);
            if (tiles->divisors && value == 0)
                return tensor_refuse(tiles->tensor, r->err, ERR_BAD_CHECKPOINT,
                                     "it is a divisor and holds 0, so the weights are damaged");
            *scales = tiles->divisors ? tiles->factor / value : tiles->factor * value;
            if (!isfinite(value) || !isfinite(*scales++))
                return tensor_refuse_nan(tiles->tensor, r->err);
        }
    }
    return 0;
}

static float *read_tiles(const struct reading *r, struct scratch *scratch)
{
    const struct tiles *tiles = &r->storage->tiles, *before = tiles->before;
    float *scales = scratch_reserve(scratch, sizeof *scales * r->rows.count * tiles->width);
    if (spread_tiles(r, tiles, r->rows, scales) < 0)
        return NULL;
    for (int64_t i = 0, row = r->rows.first; before && i < r->rows.count; i++, row += r->rows.step) {
        struct rows last = { (row / tiles->shard_rows + 1) * before->shard_rows - 1, 1, 1 };
        if (row % tiles->shard_rows < tiles->lead && spread_tiles(r, before, last, scales + i * tiles->width) < 0)
            return NULL;
    }
    return scales;
}

int storage_read_row_scales(const struct storage *storage, struct rows rows, struct staging *staging,
                            struct unpacked *unpacked, struct err *err)
{
    const struct reading r = { storage, rows, staging, err };
    return (unpacked->row_scales = read_tiles(&r, &staging->row_scales)) ? 0 : -1;
}

int storage_read(const struct storage *storage, struct rows rows, struct staging *staging, struct unpacked *unpacked,
                 struct err *err)
{
    const struct reading r = { storage, rows, staging, err };
    struct encoding encoding = storage->encoding;
    size_t groups = encoding.group ? howmany(storage->cols, encoding.group) : 0;
    if (!(unpacked->values = read_part(&r, storage->values, encoding.values, storage->cols, &staging->values)))
        return -1;
    if (storage->scales &&
        !(unpacked->scales = read_part(&r, storage->scales, encoding.scales, groups, &staging->scales)))
        return -1;
    if (storage->offsets &&
        !(unpacked->offsets = read_part(&r, storage->offsets, encoding.scales, groups, &staging->offsets)))
        return -1;
    if (storage->tiles.width > 1)
        return (unpacked->scales = read_tiles(&r, &staging->scales)) ? 0 : -1;
    return storage->tiles.width == 1 ? storage_read_row_scales(storage, rows, staging, unpacked, err) : 0;
}
