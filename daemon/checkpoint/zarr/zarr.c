/* The names and orientations are those of EasyDeL's StateDictConverter.process_tensor(), undone. */
#include "checkpoint/zarr/zarr.h"

#include "base/file.h"

#include <inttypes.h>

#define INDEX "tensorstore_index.json"
#define STRUCTURE "model_structure.json"
#define LAYOUT ".zarray"

enum { MAX_ARRAYS = 50000, MAX_CHUNKS = 200000, MAX_PATH = 255, MAX_SIDE = 1 << 24 };
static const uint64_t MAX_BYTES = UINT64_C(1) << 36; /* of an array, and of a chunk */

static const struct {
    const char *zarr, *safetensors;
    int size;
} TYPES[] = {
    [ZARR_BF16] = { "bfloat16", "BF16", 2 },
    [ZARR_F16] = { "<f2", "F16", 2 },
    [ZARR_F32] = { "<f4", "F32", 4 },
};

bool zarr_is_present(const struct fileset *files)
{
    return fileset_has(files, INDEX) || fileset_has(files, STRUCTURE);
}

static bool is_plain_path(struct str path)
{
    for (size_t i = 0; i < path.size; i++)
        if ((unsigned char)path.at[i] < ' ')
            return false;
    return path.size <= MAX_PATH && file_name_is_safe(path.at);
}

static void name_array(struct zarr *zarr, struct zarr_array *array, const char *path, const char *prefix)
{
    array->tensor = (struct tensor){ .file = arena_strdup(&zarr->arena, path), .fd = -1 };
    if (starts_with(path, prefix) && path[strlen(prefix)] == '/')
        path += strlen(prefix) + 1;
    const char *leaf = basename(path);
    bool is_weight = strcmp(leaf, "kernel") == 0 || strcmp(leaf, "embedding") == 0 || strcmp(leaf, "scale") == 0;
    AUTO_FREE char *name = xformat("%.*s%s", (int)(leaf - path), path, is_weight ? "weight" : leaf);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '.';
    array->tensor.name = arena_strdup(&zarr->arena, name);
}

/* A checkpoint of a training run has the optimizer's arrays under another prefix. */
static struct json_object *find_list(struct json_object *index, const char **ret_prefix)
{
    struct json_object *prefixes = json_get(index, "prefixes");
    *ret_prefix = json_text(index, "prefix", "");
    if (!json_is_object(prefixes) || json_object_object_length(prefixes) == 0)
        return json_get(index, json_get(index, "arrays") ? "arrays" : "array_relpaths");
    json_object_object_foreach (prefixes, prefix, list) {
        *ret_prefix = prefix;
        if (strcmp(prefix, "model") == 0 || json_object_object_length(prefixes) == 1)
            return list;
    }
    return NULL;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct zarr_array *)a)->tensor.name, ((const struct zarr_array *)b)->tensor.name);
}

static int read_index(struct zarr *zarr, const struct fileset *files, struct err *err)
{
    const char *name = fileset_has(files, INDEX) ? INDEX : STRUCTURE, *prefix;
    AUTO(json_object) *index = NULL;
    if (fileset_json(files, name, true, &index, err) < 0)
        return -1;
    struct json_object *list = find_list(index, &prefix);
    size_t count = json_length(list);
    if (count == 0)
        return err_set(err, ERR_BAD_CHECKPOINT, "%s lists no arrays of a model", name);
    if (count > MAX_ARRAYS)
        return err_set(err, ERR_UNSUPPORTED, "%s lists more than %d arrays", name, MAX_ARRAYS);

    zarr->arrays = arena_alloc(&zarr->arena, count, sizeof *zarr->arrays);
    for (; zarr->count < count; zarr->count++) {
        struct json_object *item = json_item(list, zarr->count);
        struct str path = json_str(json_get(item, "path") ? json_get(item, "path") : item);
        if (!is_plain_path(path))
            return err_set(err, ERR_BAD_CHECKPOINT,
                           "%s lists the array \"%.200s\", which is not a path of up to %d bytes inside the model's "
                           "folder",
                           name, path.at, MAX_PATH);
        name_array(zarr, &zarr->arrays[zarr->count], path.at, prefix);
    }
    qsort(zarr->arrays, count, sizeof *zarr->arrays, by_name);
    for (size_t i = 1; i < count; i++)
        if (by_name(&zarr->arrays[i - 1], &zarr->arrays[i]) == 0)
            return err_set(err, ERR_BAD_CHECKPOINT, "%s lists the tensor %s twice", name, zarr->arrays[i].tensor.name);
    return 0;
}

/* Fills `sides`, and gives the bytes that a box of them holds. */
static int read_sides(struct json_object *layout, const char *key, const struct zarr_array *array, int64_t least,
                      int64_t *sides, uint64_t *ret_bytes, struct err *err)
{
    struct json_object *list = json_get(layout, key);
    uint64_t bytes = (uint64_t)array->item_size;
    bool sound = json_is_array(list) && (int)json_length(list) == array->tensor.rank;
    sides[0] = 1;
    for (int i = 0; sound && i < array->tensor.rank; i++) {
        sides[i] = json_as_integer(json_item(list, i), -1);
        sound = sides[i] >= least && sides[i] <= MAX_SIDE && (bytes *= (uint64_t)sides[i]) <= MAX_BYTES;
    }
    if (!sound)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "\"%s\" is %.80s; it must give a size of up to %d for each of up to %d axes, and %s at most",
                       key, json_object_to_json_string(list), MAX_SIDE, MAX_RANK, size_text(MAX_BYTES).text);
    *ret_bytes = bytes;
    return 0;
}

static int read_coding(struct json_object *layout, struct zarr_array *array, struct err *err)
{
    struct json_object *compressor = json_get(layout, "compressor");
    const char *id = json_text(compressor, "id", ""), *separator = json_text(layout, "dimension_separator", ".");
    if (compressor && strcmp(id, "zstd") != 0)
        return err_set(err, ERR_UNSUPPORTED, "its compressor is \"%.40s\", and moed reads zstd or none", id);
    if (json_length(json_get(layout, "filters")) || strcmp(json_text(layout, "order", ""), "C") != 0)
        return err_set(err, ERR_UNSUPPORTED, "moed reads arrays whose order is \"C\" and which have no filters");
    if (strcmp(separator, ".") != 0 && strcmp(separator, "/") != 0)
        return err_set(err, ERR_BAD_CHECKPOINT, "its dimension_separator is neither \".\" nor \"/\"");
    array->compressed = compressor != NULL;
    array->separator = *separator;
    return 0;
}

/* A kernel is [..., in, out], but a depthwise convolution's is [taps, 1, channels]. */
static void orient(struct zarr_array *array)
{
    const char *path = array->tensor.file;
    int last = array->rank - 1;
    bool is_kernel = last > 0 && strcmp(basename(path), "kernel") == 0;
    bool is_convolution = last == 2 && array->shape[1] == 1 && ends_with(path, "conv1d/kernel");
    array->input = is_convolution ? 0 : last - is_kernel;
    array->is_matrix = last > 0 && !is_convolution && (is_kernel || strcmp(basename(path), "embedding") == 0);
    memcpy(array->tensor.shape, array->shape, sizeof array->shape);
    array->tensor.shape[array->input] = array->shape[last];
    array->tensor.shape[last] = array->shape[array->input];
}

static int read_layout(struct zarr *zarr, struct json_object *layout, struct zarr_array *array, struct err *err)
{
    if (json_integer(layout, "zarr_format", 0) != 2)
        return err_set(err, ERR_UNSUPPORTED, "its zarr_format is not 2");
    const char *type = json_text(layout, "dtype", "of no plain type");
    while (array->type < ZARR_OTHER && strcmp(TYPES[array->type].zarr, type) != 0)
        array->type++;
    AUTO_FREE char *foreign = xformat("zarr's \"%.40s\"", type);
    array->tensor.dtype =
        array->type == ZARR_OTHER ? arena_strdup(&zarr->arena, foreign) : TYPES[array->type].safetensors;
    array->item_size = array->type == ZARR_OTHER ? 1 : TYPES[array->type].size;
    array->tensor.rank = (int)MIN(json_length(json_get(layout, "shape")), MAX_RANK);
    array->rank = MAX(array->tensor.rank, 1);
    if (read_sides(layout, "shape", array, 0, array->shape, &array->tensor.size, err) < 0)
        return -1;
    orient(array);
    if (array->type == ZARR_OTHER || array->tensor.size == 0)
        return 0;

    if (read_sides(layout, "chunks", array, 1, array->chunk, &array->chunk_bytes, err) < 0)
        return -1;
    array->cells = 1;
    for (int i = 0; i < array->rank; i++)
        array->cells *= array->grid[i] = howmany(array->shape[i], array->chunk[i]);
    return read_coding(layout, array, err);
}

static char *layout_name(const struct zarr_array *array)
{
    return xformat("%s/" LAYOUT, array->tensor.file);
}

int zarr_open(const struct fileset *files, struct zarr **ret, struct err *err)
{
    AUTO(zarr) *zarr = xcalloc(1, sizeof *zarr);
    if (read_index(zarr, files, err) < 0)
        return -1;
    for (struct zarr_array *array = zarr->arrays; array < zarr->arrays + zarr->count; array++) {
        AUTO_FREE char *name = layout_name(array);
        AUTO(json_object) *layout = NULL;
        if (!fileset_has(files, name))
            return err_set(err, ERR_BAD_CHECKPOINT,
                           "%s, of tensor %s, is missing; download or copy the model again, with its dot-files", name,
                           array->tensor.name);
        if (fileset_json(files, name, true, &layout, err) < 0)
            return err_wrap(err, "tensor %s", array->tensor.name);
        if (read_layout(zarr, layout, array, err) < 0)
            return err_wrap(err, "%s: tensor %s", name, array->tensor.name);
        if ((zarr->cells += array->cells) > MAX_CHUNKS)
            return err_set(err, ERR_UNSUPPORTED, "%s: with tensor %s the model has more than %d chunks", name,
                           array->tensor.name, MAX_CHUNKS);
    }
    *ret = TAKE(zarr);
    return 0;
}

void zarr_free(struct zarr *zarr)
{
    if (zarr)
        arena_done(&zarr->arena);
    free(zarr);
}

const struct zarr_array *zarr_find(const struct zarr *zarr, const char *name)
{
    return bsearch(&(struct zarr_array){ .tensor.name = name }, zarr->arrays, zarr->count, sizeof *zarr->arrays,
                   by_name);
}

char *zarr_chunk_name(const struct zarr_array *array, int64_t cell)
{
    struct buf name = { 0 };
    buf_add(&name, str_of(array->tensor.file));
    int64_t inner = array->cells;
    for (int i = 0; i < array->rank; i++) {
        inner /= array->grid[i];
        buf_format(&name, "%c%" PRId64, i ? array->separator : '/', cell / inner % array->grid[i]);
    }
    return name.at;
}

/* TensorStore reads an absent chunk as zeros, but JAX writes every one, so that can only be a broken copy. */
int zarr_stat(const struct zarr *zarr, const struct fileset *files, struct file_stats *ret, struct err *err)
{
    struct file_stats facts = { 0 };
    for (const struct zarr_array *array = zarr->arrays; array < zarr->arrays + zarr->count; array++) {
        for (int64_t cell = -1; cell < array->cells; cell++) {
            AUTO_FREE char *name = cell < 0 ? layout_name(array) : zarr_chunk_name(array, cell);
            if (!fileset_add_stats(files, name, &facts))
                return err_set(err, ERR_BAD_CHECKPOINT, "%s, of tensor %s, is missing; download it", name,
                               array->tensor.name);
        }
    }
    *ret = facts;
    return 0;
}

static void add_name(struct json_object *names, char *name)
{
    json_object_array_add(names, json_object_new_string(name));
    free(name);
}

int zarr_list_layouts(const struct fileset *files, struct json_object **ret, struct err *err)
{
    AUTO(zarr) *zarr = xcalloc(1, sizeof *zarr);
    if (read_index(zarr, files, err) < 0)
        return -1;
    *ret = json_object_new_array();
    for (size_t i = 0; i < zarr->count; i++)
        add_name(*ret, layout_name(&zarr->arrays[i]));
    return 0;
}

int zarr_list_chunks(const struct fileset *files, struct json_object **ret, struct err *err)
{
    AUTO(zarr) *zarr = NULL;
    if (zarr_open(files, &zarr, err) < 0)
        return -1;
    *ret = json_object_new_array();
    for (size_t i = 0; i < zarr->count; i++)
        for (int64_t cell = 0; cell < zarr->arrays[i].cells; cell++)
            add_name(*ret, zarr_chunk_name(&zarr->arrays[i], cell));
    return 0;
}
