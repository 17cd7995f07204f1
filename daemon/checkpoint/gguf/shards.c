#include "checkpoint/gguf/shards.h"

#include "base/file.h"
#include "base/part_name.h"

#include <errno.h>
#include <sys/stat.h>

enum { MAX_PARTS = 1024, MAX_SHOWN = 8 };

static void add_model(struct json_object *models, const char *name)
{
    struct part_name part = part_name_parse(name);
    AUTO_FREE char *first = part_name_of(&part, 1);
    json_set_flag(models, first, true);
}

/* An object whose keys are the name of each model's first file, whether or not that one is there. */
static struct json_object *list_models(const struct fileset *files)
{
    struct json_object *models = json_object_new_object();
    if (fileset_chosen(files)) {
        add_model(models, fileset_chosen(files));
        return models;
    }
    AUTO(json_object) *names = fileset_names(files);
    for (size_t i = 0; i < json_length(names); i++) {
        const char *name = json_str(json_item(names, i)).at;
        if (path_is_gguf(name) && !part_name_is_auxiliary(name))
            add_model(models, name);
    }
    return models;
}

bool gguf_is_present(const struct fileset *files)
{
    AUTO(json_object) *models = list_models(files);
    return json_object_object_length(models) > 0;
}

static int choose_model(struct gguf_shards *shards, const struct fileset *files, struct err *err)
{
    AUTO(json_object) *models = list_models(files);
    AUTO_BUF struct buf shown = { 0 };
    int count = 0;
    json_object_object_foreach (models, name, unused) {
        if (count++ < MAX_SHOWN)
            buf_format(&shown, "%s%.100s", shown.size ? ", " : "", name);
        shards->name = shards->name ?: arena_strdup(&shards->arena, name);
    }
    if (count == 1)
        return 0;
    return err_set(err, ERR_INVALID_REQUEST, "it holds %d GGUF models; give the path of one: %s", count,
                   buf_str(&shown).at);
}

/* A header does not say how long it is. The descriptor may have less than the file's size, if that is elsewhere. */
static int read_header(int fd, uint64_t file_size, char **bytes, struct gguf_header *header, struct err *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return err_errno(err, errno, "cannot read it");
    for (size_t have = 0;;) {
        int result = gguf_header_parse((struct str){ *bytes ?: "", have }, file_size, header, err);
        if (result != GGUF_NEEDS_MORE)
            return result;
        size_t next = MAX(MIN(header->size, (uint64_t)status.st_size), have + 1);
        gguf_header_done(header);
        *bytes = xreallocarray(*bytes, next, 1);
        if (file_read_at(fd, *bytes + have, next - have, have, err) < 0)
            return -1;
        have = next;
    }
}

static int check_place(const struct gguf_header *header, int number, int count, struct err *err)
{
    double own = gguf_number(gguf_find(header, "split.no"), 0, 0) + 1;
    double of = MAX(gguf_number(gguf_find(header, "split.count"), 0, 1), 1); /* a merged file has 0 */
    if (own == number && of == count)
        return 0;
    if (own == 1 && of == 1)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "it is a whole model, and is named as a part; take -%05d-of-%05d out of its name", number,
                       count);
    return err_set(err, ERR_BAD_CHECKPOINT,
                   "it is part %g of %g, and is not named so; give the parts their names, NAME-%05g-of-%05g.gguf and "
                   "so on",
                   own, of, own, of);
}

static int add_tensors(struct gguf_shards *shards, const struct gguf_header *header, const char *name, int fd,
                       struct err *err)
{
    if (shards->count + header->tensor_count > GGUF_MAX_TENSORS)
        return err_set(err, ERR_UNSUPPORTED, "the parts have over %d tensors", GGUF_MAX_TENSORS);
    const char *file = arena_strdup(&shards->arena, name);
    uint64_t written_at = file_written_at(fd);
    GROW(shards->tensors, shards->capacity, shards->count + header->tensor_count + 1);
    for (size_t i = 0; i < header->tensor_count; i++) {
        struct tensor *tensor = &shards->tensors[shards->count++];
        *tensor = header->tensors[i];
        tensor->name = arena_strdup(&shards->arena, tensor->name);
        tensor->file = file;
        tensor->fd = fd;
        tensor->written_at = written_at;
    }
    return 0;
}

static int add_part(struct gguf_shards *shards, const struct fileset *files, const char *name, int count,
                    struct err *err)
{
    int number = shards->file_count + 1;
    if (count > 1 && !fileset_has(files, name))
        return err_damaged(err, "download it", "this part, %d of %d, is missing", number, count);
    uint64_t size;
    int fd = fileset_open(files, name, &size, err);
    if (fd < 0)
        return -1;
    shards->fds[shards->file_count++] = fd;
    shards->bytes += size;
    AUTO_FREE char *path = fileset_path(files, name);
    shards->has_data &= path != NULL;

    AUTO_FREE char *bytes = NULL;
    __attribute__((cleanup(gguf_header_done))) struct gguf_header later = { 0 };
    struct gguf_header *header = number == 1 ? &shards->header : &later;
    if (read_header(fd, size, number == 1 ? &shards->header_bytes : &bytes, header, err) < 0 ||
        check_place(header, number, count, err) < 0)
        return -1;
    return add_tensors(shards, header, name, fd, err);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct tensor *)a)->name, ((const struct tensor *)b)->name);
}

static int sort_tensors(struct gguf_shards *shards, struct err *err)
{
    qsort(shards->tensors, shards->count, sizeof *shards->tensors, by_name);
    for (size_t i = 1; i < shards->count; i++)
        if (by_name(&shards->tensors[i - 1], &shards->tensors[i]) == 0) {
            err_write_damaged(err, "download the model again", "tensor %s is there twice", shards->tensors[i].name);
            return err_wrap_file(err, shards->tensors[i].file);
        }
    double stated = gguf_number(gguf_find(&shards->header, "split.tensors.count"), 0, 0);
    if (shards->file_count > 1 && stated != (double)shards->count) {
        err_write_damaged(err, "download them again",
                          "it announces %g tensors and the parts have %zu, so they do not belong together", stated,
                          shards->count);
        return err_wrap_file(err, shards->name);
    }
    return 0;
}

int gguf_shards_open(const struct fileset *files, struct gguf_shards **ret, struct err *err)
{
    AUTO(gguf_shards) *shards = xcalloc(1, sizeof *shards);
    shards->has_data = true;
    if (choose_model(shards, files, err) < 0)
        return -1;
    struct part_name first = part_name_parse(shards->name);
    if (first.count > MAX_PARTS)
        return err_in_file(err, ERR_UNSUPPORTED, shards->name, "it has over %d parts; merge them with llama-gguf-split",
                           MAX_PARTS);
    shards->fds = arena_alloc(&shards->arena, first.count, sizeof *shards->fds);
    for (int number = 1; number <= first.count; number++) {
        AUTO_FREE char *name = part_name_of(&first, number);
        if (add_part(shards, files, name, first.count, err) < 0)
            return err_wrap_file(err, name);
    }
    if (sort_tensors(shards, err) < 0)
        return -1;
    *ret = TAKE(shards);
    return 0;
}

void gguf_shards_drop_metadata(struct gguf_shards *shards)
{
    gguf_header_done(&shards->header);
    free(TAKE(shards->header_bytes));
}

void gguf_shards_free(struct gguf_shards *shards)
{
    if (!shards)
        return;
    while (shards->file_count)
        close(shards->fds[--shards->file_count]);
    gguf_shards_drop_metadata(shards);
    free(shards->tensors);
    arena_done(&shards->arena);
    free(shards);
}

const struct tensor *gguf_shards_find(const struct gguf_shards *shards, const char *name)
{
    return bsearch(&(struct tensor){ .name = name }, shards->tensors, shards->count, sizeof *shards->tensors, by_name);
}
