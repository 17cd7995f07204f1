/* Each thread writes one shard from its start to its end, an array at a time, and an array a window at a time. A matrix
 * is packed on trust, and begun again as floats at the first block that is not MXFP4. So sizes are known only at the
 * end, and the header goes last, into room that was left for it. */
#include "checkpoint/zarr/unpack.h"

#include "base/derived_dir.h"
#include "base/file.h"
#include "checkpoint/zarr/reader.h"
#include "checkpoint/zarr/values.h"
#include "kernels/cpu/pool.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

/* A thread takes a window, and for its cursors up to as much again: 1.6 GB in all at the worst. */
enum { MAX_SHARDS = 4, BAND = 1 << 20, ENTRY_BYTES = 256, SPARE_BYTES = 16 << 20 };

enum { VERSION = 1 }; /* raise it when the same arrays would be written otherwise */

struct plan {
    const struct zarr_array *array;
    bool packs;
    int shard;
};

struct job {
    const struct fileset *files;
    struct unpacking *unpacking;
    int derived_dir_fd;
    struct plan *plans;
    size_t count;
    struct shard {
        struct job *job;
        char name[48];
        uint64_t load, header_room, size; /* bytes: of its arrays as floats; and of its data so far */
        int fd;
        struct json_object *header;
        char *window, *band, *packed;
        size_t window_capacity, band_capacity, packed_capacity;
    } shards[MAX_SHARDS];
    int shard_count;
    atomic_bool failed;
    struct err fault;
};

static uint64_t blocks_of(const struct zarr_array *array)
{
    return array->tensor.size / array->item_size / MXFP4_BLOCK;
}

static uint64_t planned_bytes(const struct plan *plan)
{
    return plan->packs ? blocks_of(plan->array) * (MXFP4_BLOCK / 2 + 1) : plan->array->tensor.size;
}

static char *scales_name(const struct tensor *tensor)
{
    return xformat("%.*sscales", (int)(strlen(tensor->name) - strlen("weight")), tensor->name);
}

/* Guesses whether a matrix is MXFP4 from its first blocks, which lie near the start of a chunk. */
static int probe(const struct zarr *zarr, const struct job *job, struct plan *plan, struct err *err)
{
    enum { ROWS = 8 };
    const struct zarr_array *array = plan->array;
    if (!array->is_matrix || array->shape[array->input] % MXFP4_BLOCK)
        return 0;
    AUTO_FREE char *scales = scales_name(&array->tensor);
    int last = array->rank - 1, output = array->input == last ? last - 1 : last;
    struct box box = { 0 };
    for (int i = 0; i <= last; i++)
        box.size[i] = i == array->input ? MXFP4_BLOCK : i == output ? MIN(ROWS, array->shape[i]) : 1;

    uint32_t values[ROWS * MXFP4_BLOCK], turned[ROWS * MXFP4_BLOCK];
    uint8_t codes[ROWS * MXFP4_BLOCK / 2], exponents[ROWS];
    AUTO(zarr_reader) *reader = zarr_reader_new(array, job->files, &job->unpacking->cancelled);
    if (zarr_read(reader, &box, output == last ? turned : values, err) < 0)
        return -1;
    if (output == last)
        values_transpose(array->item_size, turned, box.size[last], MXFP4_BLOCK, box.size[last], values);
    plan->packs =
        !zarr_find(zarr, scales) && values_pack_mxfp4(array->type, values, box.size[output], codes, exponents);
    return 0;
}

static int by_size(const void *left, const void *right)
{
    const struct zarr_array *a = ((const struct plan *)left)->array, *b = ((const struct plan *)right)->array;
    return a->tensor.size != b->tensor.size ? (a->tensor.size < b->tensor.size ? 1 : -1) : (a > b) - (a < b);
}

/* Gives each array, the largest first, to the shard that has least so far. Gives the bytes that they should take. */
static int make_plans(const struct zarr *zarr, struct job *job, uint64_t *ret_bytes, struct err *err)
{
    for (size_t i = 0; i < zarr->count; i++)
        if (zarr->arrays[i].cells)
            job->plans[job->count++].array = &zarr->arrays[i];
    qsort(job->plans, job->count, sizeof *job->plans, by_size);
    uint64_t bytes = 0, total = 0;
    for (struct plan *plan = job->plans; plan < job->plans + job->count; plan++) {
        if (probe(zarr, job, plan, err) < 0)
            return -1;
        for (int i = 1; i < job->shard_count; i++)
            if (job->shards[i].load < job->shards[plan->shard].load)
                plan->shard = i;
        const struct tensor *tensor = &plan->array->tensor;
        size_t room = (1 + plan->packs) * (ENTRY_BYTES + 2 * strlen(tensor->name));
        job->shards[plan->shard].load += tensor->size;
        job->shards[plan->shard].header_room += roundup(room, 64);
        bytes += planned_bytes(plan) + room;
        total += tensor->size;
    }
    job->unpacking->total = total;
    *ret_bytes = bytes;
    return 0;
}

static int put(const struct shard *shard, const void *bytes, size_t size, uint64_t offset, struct err *err)
{
    return file_write_at(shard->fd, (struct str){ bytes, size }, shard->header_room + shard->size + offset, err);
}

/* Writes `count` values, the first being the tensor's value number `first`. Returns 0 if they will not pack, else 1. */
static int write_band(struct shard *shard, const struct plan *plan, const char *values, uint64_t first, size_t count,
                      struct err *err)
{
    const struct zarr_array *array = plan->array;
    if (!plan->packs)
        return put(shard, values, count * array->item_size, first * array->item_size, err) < 0 ? -1 : 1;
    size_t blocks = count / MXFP4_BLOCK;
    GROW(shard->packed, shard->packed_capacity, count / 2 + blocks);
    uint8_t *codes = (uint8_t *)shard->packed, *scales = codes + count / 2;
    if (!values_pack_mxfp4(array->type, values, blocks, codes, scales))
        return 0;
    if (put(shard, codes, count / 2, first / 2, err) < 0 ||
        put(shard, scales, blocks, blocks_of(array) * MXFP4_BLOCK / 2 + first / MXFP4_BLOCK, err) < 0)
        return -1;
    return 1;
}

/* The window holds `count` values in whole rows of the tensor: as matrices of `box`, if they must be turned. Returns as
 * write_band() does. */
static int write_window(struct shard *shard, const struct plan *plan, const struct box *box, uint64_t first,
                        size_t count, struct err *err)
{
    const struct zarr_array *array = plan->array;
    bool turns = array->input != array->rank - 1;
    size_t size = array->item_size, cols = box->size[array->input];
    size_t rows = turns ? (size_t)box->size[array->rank - 1] : count / cols, band_rows = howmany(BAND, cols * size);
    int status = 1;
    for (size_t done = 0; status == 1 && done < count;) {
        size_t row = done / cols % rows, taken = MIN(band_rows, rows - row);
        const char *values = shard->window + done * size;
        if (turns) {
            GROW(shard->band, shard->band_capacity, taken * cols * size);
            values_transpose((int)size, values - row * (cols - 1) * size, rows, cols, taken, shard->band);
        }
        status = write_band(shard, plan, turns ? shard->band : values, first + done, taken * cols, err);
        done += taken * cols;
    }
    /* Start the disk on it now, so that the flush at the end is short. */
    sync_file_range(shard->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return status;
}

/* The largest box of whole rows that begins at the tensor's value `first` and fits the window. Returns its values. */
static size_t next_window(const struct zarr_array *array, size_t window, uint64_t first, struct box *ret)
{
    int last = array->rank - 1;
    size_t count = 1, room = window / array->item_size;
    bool whole = true; /* so far, each axis is taken whole */
    for (int i = last; i >= 0; i--) {
        int axis = i == last ? array->input : i == array->input ? last : i;
        uint64_t side = array->shape[axis], at = first % side;
        size_t size = i == last ? side : whole ? MIN(MAX(room / count, 1), side - at) : 1;
        ret->first[axis] = (int64_t)at;
        ret->size[axis] = (int64_t)size;
        whole &= size == side;
        count *= size;
        first /= side;
    }
    return count;
}

/* Returns as write_band() does. */
static int write_array(struct shard *shard, const struct plan *plan, struct err *err)
{
    const struct zarr_array *array = plan->array;
    struct unpacking *unpacking = shard->job->unpacking;
    AUTO(zarr_reader) *reader = zarr_reader_new(array, shard->job->files, &unpacking->cancelled);
    for (uint64_t first = 0; first * array->item_size < array->tensor.size;) {
        struct box box = { 0 };
        size_t count = next_window(array, unpacking->window, first, &box), bytes = count * array->item_size;
        if (bytes > shard->window_capacity) {
            free(shard->window);
            shard->window = malloc(bytes);
            shard->window_capacity = shard->window ? bytes : 0;
        }
        if (!shard->window)
            return err_set(err, ERR_OUT_OF_MEMORY, "there is no memory to unpack the weights");
        int status =
            zarr_read(reader, &box, shard->window, err) < 0 ? -1 : write_window(shard, plan, &box, first, count, err);
        if (status < 1) {
            unpacking->done -= first * array->item_size;
            return status;
        }
        unpacking->done += bytes;
        first += count;
    }
    return 1;
}

/* Lists the next `bytes` of the data, as the tensor with its last side divided by `shrink`. */
static void add_entry(struct shard *shard, const struct tensor *tensor, const char *name, const char *dtype, int shrink,
                      uint64_t bytes)
{
    struct json_object *entry = json_set_text(json_add_object(shard->header, name), "dtype", dtype);
    struct json_object *shape = json_add_array(entry, "shape"), *offsets = json_add_array(entry, "data_offsets");
    for (int i = 0; i < tensor->rank; i++)
        json_object_array_add(shape, json_object_new_int64(tensor->shape[i] / (i + 1 == tensor->rank ? shrink : 1)));
    json_object_array_add(offsets, json_object_new_int64((int64_t)shard->size));
    json_object_array_add(offsets, json_object_new_int64((int64_t)(shard->size += bytes)));
}

static int add_array(struct shard *shard, struct plan *plan, struct err *err)
{
    int status;
    while ((status = write_array(shard, plan, err)) == 0)
        plan->packs = false;
    if (status < 0)
        return -1;
    const struct tensor *tensor = &plan->array->tensor;
    if (!plan->packs) {
        add_entry(shard, tensor, tensor->name, tensor->dtype, 1, tensor->size);
        return 0;
    }
    AUTO_FREE char *scales = scales_name(tensor);
    add_entry(shard, tensor, tensor->name, "U32", 8, blocks_of(plan->array) * MXFP4_BLOCK / 2);
    add_entry(shard, tensor, scales, "U8", MXFP4_BLOCK, blocks_of(plan->array));
    return 0;
}

static int write_shard(struct job *job, int index, struct err *err)
{
    struct shard *shard = &job->shards[index];
    AUTO_CLOSE int fd = shard->fd =
        openat(job->derived_dir_fd, shard->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_errno(err, errno, "cannot create a file in %s", fileset_derived_dir(job->files));
    for (struct plan *plan = job->plans; plan < job->plans + job->count; plan++)
        if (plan->shard == index && add_array(shard, plan, err) < 0)
            return -1;

    uint64_t length = shard->header_room - sizeof length, prefix = htole64(length);
    AUTO_BUF struct buf header = { 0 };
    buf_add(&header, (struct str){ (const char *)&prefix, sizeof prefix });
    buf_format(&header, "%-*s", (int)length, json_object_to_json_string_ext(shard->header, JSON_C_TO_STRING_PLAIN));
    if (file_write_at(fd, buf_str(&header), 0, err) < 0)
        return -1;
    return fdatasync(fd) < 0 ? err_errno(err, errno, "cannot write it") : 0;
}

static void run_shard(void *context, int index, UNUSED int thread)
{
    struct job *job = context;
    struct shard *shard = &job->shards[index];
    struct err err;
    if (write_shard(job, index, &err) < 0 && !atomic_exchange(&job->failed, true)) {
        job->fault = err;
        job->unpacking->cancelled = true;
    }
    free(shard->window);
    free(shard->band);
    free(shard->packed);
}

static char *origin_text(uint64_t stamp)
{
    return xformat("zarr %d %016" PRIx64, VERSION, stamp);
}

bool zarr_unpacked_from(struct json_object *index, uint64_t stamp)
{
    AUTO_FREE char *origin = origin_text(stamp);
    return strcmp(json_text(json_get(index, "metadata"), "origin", ""), origin) == 0;
}

static int write_index(const struct job *job, uint64_t stamp, struct err *err)
{
    AUTO(json_object) *index = json_object_new_object();
    AUTO_FREE char *origin = origin_text(stamp);
    json_set_text(json_add_object(index, "metadata"), "origin", origin);
    struct json_object *map = json_add_object(index, "weight_map");
    for (int i = 0; i < job->shard_count; i++) {
        json_object_object_foreach (job->shards[i].header, name, entry)
            json_set_text(map, name, job->shards[i].name);
    }
    return derived_dir_finish(job->derived_dir_fd,
                              str_of(json_object_to_json_string_ext(index, JSON_C_TO_STRING_PLAIN)), err);
}

static int write_all(struct job *job, uint64_t stamp, struct err *err)
{
    struct pool *pool = pool_new(job->shard_count);
    if (!pool)
        return err_set(err, ERR_OUT_OF_MEMORY, "the system refused threads to unpack with");
    pool_run(pool, run_shard, job, job->shard_count);
    pool_free(pool);
    return job->failed ? err_copy(err, &job->fault) : write_index(job, stamp, err);
}

static int run(const struct zarr *zarr, struct job *job, uint64_t stamp, struct err *err)
{
    const char *derived_dir = fileset_derived_dir(job->files);
    uint64_t bytes;
    if (make_plans(zarr, job, &bytes, err) < 0)
        return -1;
    AUTO_CLOSE int fd = job->derived_dir_fd = derived_dir_begin(derived_dir, fileset_source(job->files), err);
    if (fd < 0)
        return -1;
    uint64_t room = file_free_bytes(derived_dir);
    if (bytes + SPARE_BYTES > room)
        return err_set(err, ERR_NO_SPACE, "unpacking its zarr arrays needs %s in %s, and %s are free; make room",
                       size_text(bytes + SPARE_BYTES).text, derived_dir, size_text(room).text);
    if (write_all(job, stamp, err) == 0)
        return 0;
    if (err->code == ERR_NO_SPACE)
        return err_set(err, ERR_NO_SPACE, "the disk filled up while its zarr arrays were unpacked into %s; make room",
                       derived_dir);
    return err->code == ERR_IO ? err_wrap(err, "unpacking into %s", derived_dir) : -1;
}

int zarr_unpack(const struct zarr *zarr, const struct fileset *files, uint64_t stamp, struct unpacking *unpacking,
                struct err *err)
{
    AUTO_FREE struct plan *plans = xcalloc(zarr->count, sizeof *plans);
    struct job job = { files, unpacking, .plans = plans, .shard_count = MIN(unpacking->threads, MAX_SHARDS) };
    for (int i = 0; i < job.shard_count; i++) {
        struct shard *shard = &job.shards[i];
        *shard = (struct shard){ &job, .header_room = 64, .header = json_object_new_object() };
        snprintf(shard->name, sizeof shard->name, "%016" PRIx64 "-%d.safetensors", stamp, i + 1);
    }
    int status = run(zarr, &job, stamp, err);
    if (status < 0)
        derived_dir_delete(fileset_derived_dir(files));
    for (int i = 0; i < job.shard_count; i++)
        json_object_put(job.shards[i].header);
    return status;
}
