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
        if (part_name_is_gguf(name) && !part_name_is_auxiliary(name))
            add_model(models, name);
    }
    return models;
}

bool gguf_is_present(const struct fileset *files)
{
    AUTO(json_object) *models = list_models(files);
    return json_object_object_length(models) > 0;
}

static int choose_model(struct gguf_parts *parts, const struct fileset *files, struct err *err)
{
    AUTO(json_object) *models = list_models(files);
    AUTO_BUF struct buf shown = { 0 };
    int count = 0;
    json_object_object_foreach (models, name, unused) {
        (void)unused;
        if (count++ < MAX_SHOWN)
            buf_format(&shown, "%s%.100s", shown.size ? ", " : "", name);
        parts->name = parts->name ?: arena_strndup(&parts->arena, name, strlen(name));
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

static int add_tensors(struct gguf_parts *parts, const struct gguf_header *header, const char *name, int fd,
                       struct err *err)
{
    if (parts->count + header->tensor_count > GGUF_MAX_TENSORS)
        return err_set(err, ERR_UNSUPPORTED, "the parts have over %d tensors", GGUF_MAX_TENSORS);
    const char *file = arena_strndup(&parts->arena, name, strlen(name));
    uint64_t written_at = file_written_at(fd);
    GROW(parts->tensors, parts->capacity, parts->count + header->tensor_count + 1);
    for (size_t i = 0; i < header->tensor_count; i++) {
        struct tensor *tensor = &parts->tensors[parts->count++];
        *tensor = header->tensors[i];
        tensor->name = arena_strndup(&parts->arena, tensor->name, strlen(tensor->name));
        tensor->file = file;
        tensor->fd = fd;
        tensor->written_at = written_at;
    }
    return 0;
}

static int add_part(struct gguf_parts *parts, const struct fileset *files, const char *name, int count, struct err *err)
{
    int number = parts->file_count + 1;
    if (count > 1 && !fileset_has(files, name))
        return err_damaged(err, "download it", "this part, %d of %d, is missing", number, count);
    uint64_t size;
    int fd = fileset_open(files, name, &size, err);
    if (fd < 0)
        return -1;
    parts->fds[parts->file_count++] = fd;
    parts->bytes += size;
    AUTO_FREE char *path = fileset_path(files, name);
    parts->has_data &= path != NULL;

    AUTO_FREE char *bytes = NULL;
    __attribute__((cleanup(gguf_header_done))) struct gguf_header later = { 0 };
    struct gguf_header *header = number == 1 ? &parts->header : &later;
    if (read_header(fd, size, number == 1 ? &parts->header_bytes : &bytes, header, err) < 0 ||
        check_place(header, number, count, err) < 0)
        return -1;
    return add_tensors(parts, header, name, fd, err);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct tensor *)a)->name, ((const struct tensor *)b)->name);
}

static int sort_tensors(struct gguf_parts *parts, struct err *err)
{
    qsort(parts->tensors, parts->count, sizeof *parts->tensors, by_name);
    for (size_t i = 1; i < parts->count; i++)
        if (by_name(&parts->tensors[i - 1], &parts->tensors[i]) == 0) {
            err_write_damaged(err, "download the model again", "tensor %s is there twice", parts->tensors[i].name);
            return err_wrap_file(err, parts->tensors[i].file);
        }
    double stated = gguf_number(gguf_find(&parts->header, "split.tensors.count"), 0, 0);
    if (parts->file_count > 1 && stated != (double)parts->count) {
        err_write_damaged(err, "download them again",
                          "it announces %g tensors and the parts have %zu, so they do not belong together", stated,
                          parts->count);
        return err_wrap_file(err, parts->name);
    }
    return 0;
}

int gguf_parts_open(const struct fileset *files, struct gguf_parts **ret, struct err *err)
{
    AUTO(gguf_parts) *parts = xcalloc(1, sizeof *parts);
    parts->has_data = true;
    if (choose_model(parts, files, err) < 0)
        return -1;
    struct part_name first = part_name_parse(parts->name);
    if (first.count > MAX_PARTS)
        return err_in_file(err, ERR_UNSUPPORTED, parts->name, "it has over %d parts; merge them with llama-gguf-split",
                           MAX_PARTS);
    parts->fds = arena_alloc(&parts->arena, first.count, sizeof *parts->fds);
    for (int number = 1; number <= first.count; number++) {
        AUTO_FREE char *name = part_name_of(&first, number);
        if (add_part(parts, files, name, first.count, err) < 0)
            return err_wrap_file(err, name);
    }
    if (sort_tensors(parts, err) < 0)
        return -1;
    *ret = TAKE(parts);
    return 0;
}

void gguf_parts_drop_metadata(struct gguf_parts *parts)
{
    gguf_header_done(&parts->header);
    free(TAKE(parts->header_bytes));
}

void gguf_parts_free(struct gguf_parts *parts)
{
    if (!parts)
        return;
    while (parts->file_count)
        close(parts->fds[--parts->file_count]);
    gguf_parts_drop_metadata(parts);
    free(parts->tensors);
    arena_done(&parts->arena);
    free(parts);
}

const struct tensor *gguf_parts_find(const struct gguf_parts *parts, const char *name)
{
    return bsearch(&(struct tensor){ .name = name }, parts->tensors, parts->count, sizeof *parts->tensors, by_name);
}
