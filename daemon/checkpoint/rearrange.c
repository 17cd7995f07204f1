#include "checkpoint/rearrange.h"

#include "checkpoint/unpacked.h"

struct rearranged {
    struct storage storage;
    struct source *parts;
};

static struct source rearranged_new(struct storage storage, const struct source *parts, int count, struct arena *arena)
{
    struct rearranged *made = arena_alloc(arena, 1, sizeof *made);
    *made = (struct rearranged){ storage, arena_alloc(arena, count, sizeof *parts) };
    memcpy(made->parts, parts, count * sizeof *parts);
    made->storage.matrices = 1;
    made->storage.values = parts->storage->values;
    return (
        struct source){ &made->storage, storage.encoding, storage.rows, storage.cols, .run = storage.rows, .step = 1 };
}

static int read_concat(const struct storage *storage, struct rows rows, struct staging *staging,
                       struct unpacked *unpacked, struct err *err)
{
    const struct source *part = CONTAINER_OF(storage, struct rearranged, storage)->parts;
    struct row_sizes sizes = unpacked_row_sizes(storage->encoding, storage->cols, storage->row_bytes > 0);
    AUTO_STAGING struct staging own = { 0 };
    *unpacked = unpacked_alloc(&staging->values, sizes, rows.count);
    for (int done = 0, at = (int)rows.first; done < rows.count;) {
        while (at >= part->rows)
            at -= part++->rows;
        struct source run = source_rows(*part, at, rows.step == 1 ? MIN(rows.count - done, part->rows - at) : 1);
        struct unpacked read = { 0 };
        if (source_read(&run, &own, &read, err) < 0)
            return -1;
        unpacked_copy_rows(unpacked_from_row(*unpacked, sizes, done), read, sizes, run.rows);
        if (read.table)
            unpacked->table = memcpy(staging->table, read.table, sizeof staging->table);
        if (read.order)
            unpacked->order = memcpy(scratch_reserve(&staging->order, storage->cols * sizeof *read.order), read.order,
                                     storage->cols * sizeof *read.order);
        done += run.rows;
        at += run.rows * rows.step;
    }
    return 0;
}

struct source source_concat(const struct source *parts, int count, struct arena *arena)
{
    const struct storage *first = parts->storage;
    if (!first)
        return *parts;
    struct storage storage = { first->label, first->encoding, .cols = parts->cols, .row_bytes = first->row_bytes,
                               .read = read_concat };
    for (int i = 0; i < count; i++)
        storage.rows += parts[i].rows;
    return rearranged_new(storage, parts, count, arena);
}

static void set_float(enum element element, void *values, size_t index, float value)
{
    if (element == ELEMENT_F32)
        ((float *)values)[index] = value;
    else
        ((uint16_t *)values)[index] = element == ELEMENT_F16 ? f16_from_float(value) : bf16_from_float(value);
}

static int read_transposed(const struct storage *storage, struct rows rows, struct staging *staging,
                           struct unpacked *unpacked, struct err *err)
{
    const struct source *source = CONTAINER_OF(storage, struct rearranged, storage)->parts;
    enum element element = storage->encoding.values;
    AUTO_STAGING struct staging own = { 0 };
    struct matrix packed = { source->encoding, source->rows, source->cols, source_pack(source, &own, err) };
    if (!packed.panels)
        return -1;
    float *column = scratch_reserve(&staging->raw, source->cols * sizeof *column);
    unpacked->values = scratch_reserve(&staging->values, element_bytes(element, (size_t)rows.count * storage->cols));
    for (int col = 0; col < storage->cols; col++) {
        matrix_unpack_row(&packed, col, column);
        for (int i = 0; i < rows.count; i++)
            set_float(element, unpacked->values, (size_t)i * storage->cols + col, column[rows.first + i * rows.step]);
    }
    return 0;
}

struct source source_transpose(struct source source, struct arena *arena)
{
    if (!source.storage)
        return source;
    bool is_float = element_is_float(source.encoding.values);
    struct storage storage = {
        .label = is_float ? source.storage->label : "F16",
        .encoding = { is_float ? source.encoding.values : ELEMENT_F16 },
        .rows = source.cols,
        .cols = source.rows,
        .read = read_transposed,
    };
    return rearranged_new(storage, &source, 1, arena);
}
