#include "checkpoint/checkpoint.h"

#include "base/file.h"
#include "checkpoint/safetensors.h"

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"

enum { MAX_FILES = 1024 };

struct checkpoint {
    struct arena arena;
    const struct tensor **tensors; /* sorted by name */
    size_t count, capacity;
    uint64_t bytes;
    int64_t shards;
    int file_count;
    int fds[MAX_FILES];
};

/* With an index, only the tensors that it places in this file are taken. */
static int add_file(struct checkpoint *checkpoint, const char *path, const char *name, struct json_object *index,
                    struct err *err)
{
    uint64_t size;
    int fd = file_open(path, &size, err);
    if (fd < 0)
        return err_wrap(err, "%s", name);
    checkpoint->fds[checkpoint->file_count++] = fd;
    checkpoint->bytes += size;

    struct tensor *tensors;
    size_t count;
    if (safetensors_list(fd, size, &checkpoint->arena, &tensors, &count, err) < 0)
        return err_wrap(err, "%s", name);
    const char *file = arena_strndup(&checkpoint->arena, name, strlen(name));
    GROW(checkpoint->tensors, checkpoint->capacity, checkpoint->count + count);
    for (size_t i = 0; i < count; i++) {
        tensors[i].file = file;
        if (!index || strcmp(json_text(index, tensors[i].name, ""), name) == 0)
            checkpoint->tensors[checkpoint->count++] = &tensors[i];
    }
    return 0;
}

static int add_shards(struct checkpoint *checkpoint, const struct fileset *files, struct err *err)
{
    AUTO(json_object) *index = NULL;
    AUTO(json_object) *seen = json_object_new_object();
    if (fileset_json(files, INDEX, true, &index, err) < 0)
        return -1;
    struct json_object *map = json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object) || json_object_object_length(map) == 0)
        return err_set(err, ERR_BAD_CHECKPOINT, INDEX " has no weight_map");
    checkpoint->shards = json_integer(json_get(index, "metadata"), "tp_size", 0);

    json_object_object_foreach (map, tensor, value) {
        const char *name = json_str(value).at;
        if (json_get(seen, name))
            continue;
        json_set_flag(seen, name, true);
        if (!file_name_is_safe(name))
            return err_set(err, ERR_BAD_CHECKPOINT, INDEX " places %s outside the model's folder", tensor);
        if (checkpoint->file_count == MAX_FILES)
            return err_set(err, ERR_UNSUPPORTED, INDEX " names more than %d files", MAX_FILES);
        AUTO_FREE char *path = fileset_path(files, name);
        if (!path)
            return err_set(err, ERR_BAD_CHECKPOINT, "%s, which " INDEX " names, is missing; download it", name);
        if (add_file(checkpoint, path, name, map, err) < 0)
            return -1;
    }
    return 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(const struct tensor *const *)a)->name, (*(const struct tensor *const *)b)->name);
}

int checkpoint_open(const struct fileset *files, struct checkpoint **ret, struct err *err)
{
    AUTO(checkpoint) *checkpoint = xcalloc(1, sizeof *checkpoint);
    AUTO_FREE char *single = fileset_path(files, SINGLE);
    if (!single && !fileset_has(files, INDEX))
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "there is no " SINGLE " or " INDEX "; moed reads weights in safetensors form only");
    GROW(checkpoint->tensors, checkpoint->capacity, 1);
    if ((single ? add_file(checkpoint, single, SINGLE, NULL, err) : add_shards(checkpoint, files, err)) < 0)
        return -1;
    qsort(checkpoint->tensors, checkpoint->count, sizeof *checkpoint->tensors, by_name);
    *ret = TAKE(checkpoint);
    return 0;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (int i = 0; i < checkpoint->file_count; i++)
        close(checkpoint->fds[i]);
    free(checkpoint->tensors);
    arena_done(&checkpoint->arena);
    free(checkpoint);
}

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name)
{
    const struct tensor *key = &(struct tensor){ .name = name };
    const struct tensor **found = bsearch(&key, checkpoint->tensors, checkpoint->count, sizeof key, by_name);
    return found ? *found : NULL;
}

int64_t checkpoint_tensor_shards(const struct checkpoint *checkpoint)
{
    return checkpoint->shards;
}

uint64_t checkpoint_bytes(const struct checkpoint *checkpoint)
{
    return checkpoint->bytes;
}
