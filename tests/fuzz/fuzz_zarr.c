/* An index, a line break, a .zarray, a line break, and a chunk, which stands in every cell. Whatever unpacks must be
 * safetensors that can be opened. */
#include "base/derived_dir.h"
#include "base/file.h"
#include "checkpoint/checkpoint.h"

#include <sys/mman.h>

enum { MOST_CELLS = 200, MOST_BYTES = 1 << 20 };

/* Of a file that holds the next part of the input. */
static char *path_of_part(struct str *rest, bool is_last, int fd)
{
    const char *end = is_last ? NULL : memchr(rest->at, '\n', rest->size);
    size_t size = end ? (size_t)(end - rest->at) : rest->size;
    struct err err;
    if (file_write_at(fd, (struct str){ rest->at, size }, 0, &err) < 0)
        abort();
    size += end != NULL;
    *rest = (struct str){ rest->at + size, rest->size - size };
    return xformat("/proc/self/fd/%d", fd);
}

static void add_all(struct fileset *files, struct json_object *names, const char *path)
{
    for (size_t i = 0; i < json_length(names); i++)
        fileset_add(files, json_str(json_item(names, i)).at, path);
}

static bool is_small(const struct zarr *zarr)
{
    const struct zarr_array *array = zarr->arrays;
    return zarr->count * array->cells <= MOST_CELLS && zarr->count * array->tensor.size <= MOST_BYTES &&
           array->chunk_bytes <= MOST_BYTES;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str rest = { (const char *)data, size };
    AUTO_CLOSE int index_fd = memfd_create("index", 0);
    AUTO_CLOSE int layout_fd = memfd_create("layout", 0);
    AUTO_CLOSE int chunk_fd = memfd_create("chunk", 0);
    AUTO_FREE char *index = path_of_part(&rest, false, index_fd);
    AUTO_FREE char *layout = path_of_part(&rest, false, layout_fd);
    AUTO_FREE char *chunk = path_of_part(&rest, true, chunk_fd);
    AUTO(fileset) *files = fileset_new();
    AUTO(json_object) *layouts = NULL;
    AUTO(json_object) *chunks = NULL;
    AUTO(zarr) *zarr = NULL;
    struct err err;
    fileset_add(files, "tensorstore_index.json", index);
    if (zarr_list_layouts(files, &layouts, &err) < 0)
        return 0;
    add_all(files, layouts, layout);
    if (zarr_open(files, &zarr, &err) < 0 || !is_small(zarr) || zarr_list_chunks(files, &chunks, &err) < 0)
        return 0;
    add_all(files, chunks, chunk);

    char derived_dir[] = "/tmp/moe-derived-XXXXXX";
    AUTO(checkpoint) *checkpoint = NULL;
    fileset_set_derived_dir(files, mkdtemp(derived_dir));
    int status = checkpoint_unpack(files, &(struct unpacking){ 1, size % 300 }, &checkpoint, &err);
    derived_dir_delete(derived_dir);
    if (status < 0 && err.code == ERR_INTERRUPTED)
        abort();
    return 0;
}
