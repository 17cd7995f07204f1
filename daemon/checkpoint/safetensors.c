/* The file is a little-endian u64, that many bytes of JSON, and then the data, which need not be aligned. */
#include "checkpoint/safetensors.h"

#include "base/file.h"
#include "base/json.h"

#include <endian.h>
#include <inttypes.h>

enum { MAX_HEADER = 100 * 1000 * 1000 }; /* as the format's own library has it */

static const struct dtype {
    const char *name;
    int bits;
} dtypes[] = {
    { "BOOL", 8 },    { "U8", 8 },          { "I8", 8 },          { "U16", 16 },    { "I16", 16 },    { "U32", 32 },
    { "I32", 32 },    { "U64", 64 },        { "I64", 64 },        { "F16", 16 },    { "BF16", 16 },   { "F32", 32 },
    { "F64", 64 },    { "C64", 64 },        { "F8_E4M3", 8 },     { "F4", 4 },      { "F8_E5M2", 8 }, { "F8_E8M0", 8 },
    { "F6_E2M3", 6 }, { "F8_E4M3FNUZ", 8 }, { "F8_E5M2FNUZ", 8 }, { "F6_E3M2", 6 },
};

static int read_entry(struct json_object *entry, struct tensor *tensor, struct err *err)
{
    const char *type = json_text(entry, "dtype", "");
    const struct dtype *dtype = dtypes;
    while (dtype < dtypes + COUNT(dtypes) && strcmp(dtype->name, type) != 0)
        dtype++;
    if (dtype == dtypes + COUNT(dtypes))
        return err_set(err, ERR_BAD_CHECKPOINT, "\"%.40s\" is not a safetensors type", type);
    tensor->dtype = dtype->name;

    struct json_object *shape = json_get(entry, "shape"), *offsets = json_get(entry, "data_offsets");
    if (!json_is_array(shape) || json_length(shape) > MAX_RANK)
        return err_set(err, ERR_BAD_CHECKPOINT, "its shape is not a list of up to %d sizes", MAX_RANK);
    uint64_t bits = (uint64_t)dtype->bits;
    for (; tensor->rank < (int)json_length(shape); tensor->rank++) {
        int64_t size = tensor->shape[tensor->rank] = json_as_integer(json_item(shape, tensor->rank), -1);
        if (size < 0 || __builtin_mul_overflow(bits, size, &bits))
            return err_set(err, ERR_BAD_CHECKPOINT, "its shape is impossible");
    }

    int64_t begin = json_as_integer(json_item(offsets, 0), -1), end = json_as_integer(json_item(offsets, 1), -1);
    if (json_length(offsets) != 2 || begin < 0 || end < begin || bits % 8 || (uint64_t)(end - begin) != bits / 8)
        return err_set(err, ERR_BAD_CHECKPOINT, "its data_offsets do not fit its shape and type");
    tensor->offset = (uint64_t)begin;
    tensor->size = bits / 8;
    return 0;
}

static int read_header(int fd, uint64_t file_size, struct json_object **ret, uint64_t *ret_data_at, struct err *err)
{
    char start[32];
    uint64_t size;
    if (file_size < sizeof size)
        return err_set(err, ERR_BAD_CHECKPOINT, "it has only %" PRIu64 " bytes; download it again", file_size);
    if (file_read_at(fd, start, MIN(file_size, sizeof start), 0, err) < 0 ||
        file_refuse_lfs_pointer((struct str){ start, MIN(file_size, sizeof start) }, err) < 0)
        return -1;
    memcpy(&size, start, sizeof size);
    size = le64toh(size);
    if (size > MAX_HEADER || size > file_size - sizeof size)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "it announces a header of %s in a file of %s, so it is cut short or is not safetensors; "
                       "download it again",
                       size_text(size).text, size_text(file_size).text);

    AUTO_FREE char *text = xcalloc(size, 1);
    if (file_read_at(fd, text, size, sizeof size, err) < 0 || json_parse((struct str){ text, size }, ret, err) < 0)
        return err_wrap(err, "header");
    *ret_data_at = sizeof size + size;
    return 0;
}

static int by_place(const void *left, const void *right)
{
    const struct tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

int safetensors_list(int fd, uint64_t file_size, struct arena *arena, struct tensor **ret, size_t *ret_count,
                     struct err *err)
{
    AUTO(json_object) *header = NULL;
    uint64_t data_at;
    if (read_header(fd, file_size, &header, &data_at, err) < 0)
        return -1;
    if (!json_is_object(header))
        return err_set(err, ERR_BAD_CHECKPOINT, "its header is not a JSON object");

    struct tensor *tensors = arena_alloc(arena, (size_t)json_object_object_length(header), sizeof *tensors);
    size_t count = 0;
    json_object_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        tensors[count] = (struct tensor){ .name = arena_strdup(arena, name), .fd = fd };
        if (read_entry(entry, &tensors[count++], err) < 0)
            return err_wrap(err, "tensor %s", name);
    }

    qsort(tensors, count, sizeof *tensors, by_place);
    uint64_t used = 0;
    for (struct tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->offset != used)
            return err_set(err, ERR_BAD_CHECKPOINT, "tensor %s does not start where the one before it ends",
                           tensor->name);
        used += tensor->size;
        tensor->offset += data_at;
    }
    if (used != file_size - data_at)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "it has %" PRIu64 " bytes of data where its header lists %" PRIu64 "; download it again",
                       file_size - data_at, used);
    *ret = tensors;
    *ret_count = count;
    return 0;
}
