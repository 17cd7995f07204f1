#include "engine/memory/transfer.h"

/* A chunk is small enough to stay in the CPU's cache from its read to its upload. A transfer is many chunks in a row,
 * so that the disk sees long reads and no two threads wait on one fresh huge page. */
enum { CHUNK_BYTES = 256 << 10, TRANSFER_BYTES = 8 << 20 };

/* A copy is cut to this size, so that several threads share one expert. */
enum { COPY_BYTES = 2 << 20 };

struct transfer {
    struct weight weight;
    struct devmem *to;
    char *host;
    size_t copied; /* if not 0, this is a plain copy of so many bytes between `to` and `host` */
    enum direction direction;
    struct table_rows lookup; /* if it has a table, these rows are read into `host` */
    bool more_follows;        /* these are not the last rows of their weight */
};

size_t weight_bytes(const struct weight *weight, int rows)
{
    const struct source *source = &weight->source;
    return weight->vector ? (size_t)rows * source->cols * sizeof(float)
                          : encoding_packed_bytes(source->encoding, rows, source->cols);
}

/* The size of some rows that others follow. A permuted matrix's order comes only after its last. */
static size_t leading_bytes(const struct weight *weight, int rows)
{
    return weight_bytes(weight, rows) - weight_bytes(weight, 0);
}

/* How many rows fit in `bytes`, in whole panels and at least one. */
static int rows_within(const struct weight *weight, size_t bytes)
{
    return (int)MAX(bytes / leading_bytes(weight, PANEL), 1) * PANEL;
}

static struct transfer part_of(struct transfer whole, int first, int rows)
{
    struct source *source = &whole.weight.source;
    size_t before = leading_bytes(&whole.weight, first);
    whole.more_follows |= first + rows < source->rows;
    whole.to = devmem_at(whole.to, before);
    whole.host = whole.host ? whole.host + before : NULL;
    *source = source_rows(*source, first, MIN(rows, source->rows - first));
    return whole;
}

void transfers_add(struct transfers *transfers, struct weight weight, struct devmem *to, void *host)
{
    if (!weight.source.rows)
        return;
    int step = rows_within(&weight, TRANSFER_BYTES);
    for (int row = 0; row < weight.source.rows; row += step) {
        GROW(transfers->each, transfers->capacity, transfers->count + 1);
        transfers->each[transfers->count++] = part_of((struct transfer){ weight, to, host }, row, step);
    }
}

void transfers_add_copy(struct transfers *transfers, enum direction direction, struct devmem *device, void *host,
                        size_t size)
{
    for (size_t at = 0; at < size; at += COPY_BYTES) {
        GROW(transfers->each, transfers->capacity, transfers->count + 1);
        transfers->each[transfers->count++] =
            (struct transfer){ .to = devmem_at(device, at), (char *)host + at, MIN(size - at, COPY_BYTES), direction };
    }
}

void transfers_add_lookup(struct transfers *transfers, struct table_rows lookup, float *out)
{
    enum { ROWS_AT_ONCE = 128 }; /* enough reads in flight to keep a disk busy */
    for (int at = 0; at < lookup.count; at += ROWS_AT_ONCE) {
        GROW(transfers->each, transfers->capacity, transfers->count + 1);
        transfers->each[transfers->count++] = (struct transfer){
            .host = (char *)(out + (size_t)at * lookup.table->width),
            .lookup = { lookup.table, lookup.rows + at, MIN(lookup.count - at, ROWS_AT_ONCE) },
        };
    }
}

static const float *read_vector(const struct weight *weight, struct staging *staging, struct err *err)
{
    const struct source *source = &weight->source;
    size_t count = (size_t)source->rows * source->cols;
    float *values = source->storage ? source_widen(source, staging, err)
                                    : scratch_reserve(&staging->result, count * sizeof *values);
    for (size_t i = 0; values && weight->plus_one && i < count; i++)
        values[i] = source->storage ? values[i] + 1 : 1;
    return values;
}

static int move_chunk(struct backend *backend, struct transfer chunk, struct staging *staging, struct err *err)
{
    const struct source *source = &chunk.weight.source;
    const void *result =
        chunk.weight.vector ? read_vector(&chunk.weight, staging, err) : source_pack(source, staging, err);
    if (!result)
        return -1;
    size_t size = (chunk.more_follows ? leading_bytes : weight_bytes)(&chunk.weight, source->rows);
    if (chunk.weight.nonzero && !*(const char *)result && memcmp(result, (const char *)result + 1, size - 1) == 0)
        return tensor_refuse(source->storage->values, err, ERR_BAD_CHECKPOINT,
                             "it is all zeros, so the file was probably not downloaded to its end");
    backend->upload_weights(backend, chunk.to, result, size);
    if (chunk.host)
        memcpy(chunk.host, result, size);
    return 0;
}

uint64_t transfers_bytes(const struct transfers *transfers)
{
    uint64_t total = 0;
    for (size_t i = 0; i < transfers->count; i++)
        total += transfers->each[i].weight.source.storage ? source_bytes(&transfers->each[i].weight.source)
                                                          : transfers->each[i].copied;
    return total;
}

static int check_cancelled(const struct load_progress *progress, struct err *err)
{
    return progress && progress->cancelled ? err_set(err, ERR_CANCELLED, "the load was cancelled") : 0;
}

static int run_copy(const struct transfer *copy, struct backend *backend, struct load_progress *progress,
                    struct err *err)
{
    if (check_cancelled(progress, err) < 0)
        return -1;
    if (copy->direction == TO_DEVICE)
        backend->upload_weights(backend, copy->to, copy->host, copy->copied);
    else
        backend->download_weights(backend, copy->host, copy->to, copy->copied);
    if (progress)
        progress->done += copy->copied;
    return 0;
}

int transfers_run(const struct transfers *transfers, size_t index, struct backend *backend, struct staging *staging,
                  struct load_progress *progress, struct err *err)
{
    struct transfer transfer = transfers->each[index];
    if (transfer.copied)
        return run_copy(&transfer, backend, progress, err);
    if (transfer.lookup.table)
        return table_read(transfer.lookup.table, transfer.lookup.rows, transfer.lookup.count, staging,
                          (float *)transfer.host, err);
    if (!transfer.weight.source.storage)
        return move_chunk(backend, transfer, staging, err);
    source_prefetch(&transfer.weight.source);
    /* A transposed matrix costs a read for each column of a chunk, however short that is. */
    int step = rows_within(&transfer.weight, transfer.weight.source.storage->transposed ? TRANSFER_BYTES : CHUNK_BYTES);
    for (int row = 0; row < transfer.weight.source.rows; row += step) {
        struct transfer chunk = part_of(transfer, row, step);
        if (check_cancelled(progress, err) < 0 || move_chunk(backend, chunk, staging, err) < 0)
            return -1;
        if (progress)
            progress->done += source_bytes(&chunk.weight.source);
    }
    return tensor_check_unchanged(transfer.weight.source.storage->values, err);
}
