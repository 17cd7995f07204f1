#include "store/unpacked.h"

#include "base/derived_dir.h"
#include "proto/util/mem.h"
#include "store/digest.h"

#include <dirent.h>
#include <errno.h>

char *unpacked_path(const char *home, const char *id)
{
    return xformat("%s/unpacked/%s", home, id + strcspn(id, ":") + 1);
}

struct json_object *unpacked_ids(const char *home)
{
    struct json_object *derived_dirs = json_object_new_object();
    AUTO_FREE char *parent = xformat("%s/unpacked", home);
    DIR *folder = opendir(parent);
    struct digest digest;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (!digest_parse(str_of(entry->d_name), &digest))
            continue;
        AUTO_FREE char *id = xformat("sha256:%s", digest.hex);
        json_set(derived_dirs, id, NULL);
    }
    if (folder)
        closedir(folder);
    return derived_dirs;
}

static bool is_orphan(const char *path, bool has_model)
{
    if (!derived_dir_is_finished(path))
        return false;
    AUTO_FREE char *source = derived_dir_source(path);
    return source ? access(source, F_OK) < 0 && errno == ENOENT : !has_model;
}

uint64_t unpacked_collect(const char *home, struct json_object *ids)
{
    uint64_t freed = 0;
    json_object_object_foreach (ids, id, has_model) {
        AUTO_FREE char *path = unpacked_path(home, id);
        freed += is_orphan(path, json_object_get_boolean(has_model)) ? derived_dir_delete(path)
                                                                     : derived_dir_delete_abandoned(path);
    }
    return freed;
}

struct json_object *unpacked_list(const char *home, struct json_object *models)
{
    AUTO(json_object) *ids = unpacked_ids(home);
    struct json_object *rows = json_object_new_array();
    json_object_object_foreach (ids, id, nothing) {
        AUTO_FREE char *path = unpacked_path(home, id);
        AUTO_FREE char *source = derived_dir_source(path);
        struct json_object *row = json_set_text(NULL, "model", source ?: json_text(models, id, id));
        json_set_integer(row, "size_bytes", (int64_t)derived_dir_bytes(path));
        json_object_array_add(rows, row);
    }
    return rows;
}
