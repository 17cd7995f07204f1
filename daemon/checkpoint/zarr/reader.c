/* A chunk is a zstd stream of its whole cell in C order, the part that lies beyond the array's edge included. */
#include "checkpoint/zarr/reader.h"

#include "base/file.h"

#include <inttypes.h>
#include <zstd.h>

/* A cursor takes about 1 MB at JAX's zstd level, and up to 128 MiB at the highest. */
enum { CURSORS = 64, CURSOR_BUDGET = 64 << 20, BLOCK = 128 << 10 };

/* A place in an open chunk. */
struct cursor {
    int64_t cell;
    int fd;
    uint64_t file_size, file_at, at; /* the last counts the bytes that have come out */
    ZSTD_DCtx *stream;               /* NULL if the chunk is not compressed */
    bool in_frame;
    ZSTD_inBuffer input;
    char bytes[BLOCK];
};

struct zarr_reader {
    const struct zarr_array *array;
    const struct fileset *files;
    const atomic_bool *cancelled;
    struct cursor *cursors[CURSORS]; /* by cell, modulo their number */
    char skipped[BLOCK];
};

static void cursor_free(struct cursor *cursor)
{
    if (!cursor)
        return;
    auto_close(&cursor->fd);
    ZSTD_freeDCtx(cursor->stream);
    free(cursor);
}

DEFINE_AUTO(cursor, cursor_free);

static int refill(struct cursor *cursor, struct err *err)
{
    size_t size = MIN(cursor->file_size - cursor->file_at, BLOCK);
    if (file_read_at(cursor->fd, cursor->bytes, size, cursor->file_at, err) < 0)
        return -1;
    cursor->input = (ZSTD_inBuffer){ cursor->bytes, size };
    cursor->file_at += size;
    return 0;
}

static int cursor_open(const struct zarr_reader *reader, int64_t cell, struct cursor **ret, struct err *err)
{
    AUTO_FREE char *name = zarr_chunk_name(reader->array, cell);
    AUTO(cursor) *cursor = xcalloc(1, sizeof *cursor);
    cursor->cell = cell;
    cursor->fd = fileset_open(reader->files, name, &cursor->file_size, err);
    if (cursor->fd < 0 || refill(cursor, err) < 0 ||
        file_refuse_lfs_pointer((struct str){ cursor->bytes, cursor->input.size }, err) < 0)
        return -1;
    if (reader->array->compressed && !(cursor->stream = ZSTD_createDCtx()))
        return err_set(err, ERR_OUT_OF_MEMORY, "there is no memory to unpack it");
    *ret = TAKE(cursor);
    return 0;
}

static int convert(struct cursor *cursor, ZSTD_outBuffer *output, struct err *err)
{
    ZSTD_inBuffer *input = &cursor->input;
    if (!cursor->stream) {
        size_t size = MIN(output->size - output->pos, input->size - input->pos);
        memcpy((char *)output->dst + output->pos, cursor->bytes + input->pos, size);
        output->pos += size;
        input->pos += size;
        return 0;
    }
    size_t result = ZSTD_decompressStream(cursor->stream, output, input);
    if (ZSTD_isError(result))
        return err_set(err, ERR_BAD_CHECKPOINT, "it is damaged (zstd: %s); download it again",
                       ZSTD_getErrorName(result));
    cursor->in_frame = result != 0;
    return 0;
}

/* Fills the output, unless the file ends first. */
static int decompress(const struct zarr_reader *reader, struct cursor *cursor, ZSTD_outBuffer *output, struct err *err)
{
    while (output->pos < output->size) {
        if (*reader->cancelled)
            return err_set(err, ERR_CANCELLED, "unpacking was cancelled");
        if (cursor->input.pos == cursor->input.size && refill(cursor, err) < 0)
            return -1;
        size_t before = output->pos;
        if ((cursor->input.size || cursor->in_frame) && convert(cursor, output, err) < 0)
            return -1;
        if (cursor->input.size == 0 && output->pos == before)
            break;
    }
    cursor->at += output->pos;
    return 0;
}

static int take(const struct zarr_reader *reader, struct cursor *cursor, void *into, size_t size, struct err *err)
{
    ZSTD_outBuffer output = { into, size };
    if (decompress(reader, cursor, &output, err) < 0)
        return -1;
    if (output.pos < size)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "it is cut short: it unpacks to %" PRIu64 " bytes where .zarray calls for %" PRIu64
                       "; download it again",
                       cursor->at, reader->array->chunk_bytes);
    return 0;
}

static int skip_to(struct zarr_reader *reader, struct cursor *cursor, uint64_t offset, struct err *err)
{
    while (cursor->at < offset)
        if (take(reader, cursor, reader->skipped, MIN(offset - cursor->at, BLOCK), err) < 0)
            return -1;
    return 0;
}

static int check_end(struct zarr_reader *reader, struct cursor *cursor, struct err *err)
{
    ZSTD_outBuffer beyond = { reader->skipped, 1 };
    if (skip_to(reader, cursor, reader->array->chunk_bytes, err) < 0 || decompress(reader, cursor, &beyond, err) < 0)
        return -1;
    if (beyond.pos)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "it holds more than the %" PRIu64 " bytes that .zarray calls for; download it again",
                       reader->array->chunk_bytes);
    return cursor->in_frame ? err_set(err, ERR_BAD_CHECKPOINT, "it is cut short; download it again") : 0;
}

static void shelve(struct zarr_reader *reader, struct cursor *cursor)
{
    size_t bytes = ZSTD_sizeof_DCtx(cursor->stream);
    for (int i = 0; i < CURSORS; i++)
        bytes += reader->cursors[i] ? ZSTD_sizeof_DCtx(reader->cursors[i]->stream) : 0;
    if (bytes <= CURSOR_BUDGET)
        reader->cursors[cursor->cell % CURSORS] = cursor;
    else
        cursor_free(cursor);
}

/* Moves `at` on through the first `rank` axes of a box, in C order. False once it has come round. */
static bool step(const struct box *box, int rank, int64_t *at)
{
    for (int i = rank - 1; i >= 0; i--) {
        if (++at[i] < box->first[i] + box->size[i])
            return true;
        at[i] = box->first[i];
    }
    return false;
}

/* Where a place lies in a box's values. */
static uint64_t offset_in(const struct zarr_array *array, const struct box *box, const int64_t *at)
{
    uint64_t index = 0;
    for (int i = 0; i < array->rank; i++)
        index = index * box->size[i] + (at[i] - box->first[i]);
    return index * array->item_size;
}

/* Copies what a cell, at `place` in the grid, has of the box. */
static int read_cell(struct zarr_reader *reader, int64_t cell, const int64_t *place, const struct box *box, char *into,
                     struct err *err)
{
    const struct zarr_array *array = reader->array;
    struct box chunk = { 0 }, shared = { 0 };
    int64_t at[MAX_RANK] = { 0 };
    bool takes_last = true;
    for (int i = 0; i < array->rank; i++) {
        chunk.size[i] = array->chunk[i];
        chunk.first[i] = place[i] * chunk.size[i];
        int64_t cell_end = MIN(chunk.first[i] + chunk.size[i], array->shape[i]), end = box->first[i] + box->size[i];
        at[i] = shared.first[i] = MAX(chunk.first[i], box->first[i]);
        shared.size[i] = MIN(cell_end, end) - shared.first[i];
        takes_last &= end >= cell_end;
    }

    AUTO(cursor) *cursor = TAKE(reader->cursors[cell % CURSORS]);
    if (cursor && (cursor->cell != cell || cursor->at > offset_in(array, &chunk, at)))
        cursor_free(TAKE(cursor));
    if (!cursor && cursor_open(reader, cell, &cursor, err) < 0)
        return -1;
    size_t run = shared.size[array->rank - 1] * array->item_size;
    do {
        if (skip_to(reader, cursor, offset_in(array, &chunk, at), err) < 0 ||
            take(reader, cursor, into + offset_in(array, box, at), run, err) < 0)
            return -1;
    } while (step(&shared, array->rank - 1, at));
    if (takes_last)
        return check_end(reader, cursor, err);
    shelve(reader, TAKE(cursor));
    return 0;
}

int zarr_read(struct zarr_reader *reader, const struct box *box, void *into, struct err *err)
{
    const struct zarr_array *array = reader->array;
    struct box cells = { 0 };
    int64_t place[MAX_RANK] = { 0 };
    for (int i = 0; i < array->rank; i++) {
        place[i] = cells.first[i] = box->first[i] / array->chunk[i];
        cells.size[i] = howmany(box->first[i] + box->size[i], array->chunk[i]) - cells.first[i];
    }
    do {
        int64_t cell = 0;
        for (int i = 0; i < array->rank; i++)
            cell = cell * array->grid[i] + place[i];
        if (read_cell(reader, cell, place, box, into, err) < 0) {
            AUTO_FREE char *name = zarr_chunk_name(array, cell);
            return err_wrap(err, "%s: tensor %s", name, array->tensor.name);
        }
    } while (step(&cells, array->rank, place));
    return 0;
}

struct zarr_reader *zarr_reader_new(const struct zarr_array *array, const struct fileset *files,
                                    const atomic_bool *cancelled)
{
    struct zarr_reader *reader = xcalloc(1, sizeof *reader);
    reader->array = array;
    reader->files = files;
    reader->cancelled = cancelled;
    return reader;
}

void zarr_reader_free(struct zarr_reader *reader)
{
    for (int i = 0; reader && i < CURSORS; i++)
        cursor_free(reader->cursors[i]);
    free(reader);
}
