/* Measures what takes up space in a home, and removes models and leftovers. */
#include "base/file.h"
#include "base/log.h"
#include "proto/util/mem.h"
#include "store/disk_reserve.h"
#include "store/gc.h"
#include "store/hub/partial.h"
#include "store/prompt_cache.h"
#include "store/unpacked.h"

struct removal {
    struct gc_run gc;
    struct store_caller caller;
    struct json_object *result;
};

static void on_collected(struct gc_run *gc, uint64_t freed_bytes)
{
    AUTO_FREE struct removal *removal = CONTAINER_OF(gc, struct removal, gc);
    json_set_integer(removal->result, "freed_bytes", (int64_t)freed_bytes);
    removal->caller.done(removal->caller.context, removal->result, NULL);
}

/* Consumes `untagged`. `deleted` is an id or NULL. `gc` says what to drop. */
static void collect_and_reply(struct store *store, struct json_object *untagged, const char *deleted, struct gc_run gc,
                              const struct store_caller *caller)
{
    struct removal *removal = xcalloc(1, sizeof *removal);
    *removal = (struct removal){ gc, *caller, json_object_new_object() };
    removal->gc.done = on_collected;
    json_set(removal->result, "untagged", untagged);
    struct json_object *ids = json_add_array(removal->result, "deleted");
    if (deleted)
        json_object_array_add(ids, json_object_new_string(deleted));
    gc_start(store, &removal->gc);
}

static int remove_name(struct store *store, const struct name_match *found, const struct store_caller *caller,
                       struct err *err)
{
    if (registry_drop_name(store->registry, found->name.canonical, err) < 0)
        return -1;
    struct json_object *untagged = json_object_new_array();
    json_object_array_add(untagged, json_object_new_string(found->display_name));
    collect_and_reply(store, untagged, NULL, (struct gc_run){ 0 }, caller);
    return 0;
}

static int remove_model(struct store *store, const char *model, bool force, const struct store_caller *caller,
                        struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    if (store_find(store, model, &found, err) < 0)
        return err->code == ERR_NOT_FOUND ? err_set(err, ERR_NOT_FOUND, "%s is not stored; see `moe list`", model) : -1;
    const char *folder = name_match_path(&found);
    AUTO_FREE char *id = folder ? store_folder_id(folder) : xstrdup(json_text(found.model, "id", ""));
    AUTO_FREE char *derived_dir = unpacked_path(store->home, id);
    if (!found.model && access(derived_dir, F_OK) < 0 && !(folder && prompt_cache_has(store->home, folder)))
        return err_set(err, ERR_NOT_FOUND, "%s has no tag to remove, and your own files are never deleted",
                       found.display_name);

    int count = registry_count_names(store->registry, id, err);
    if (count > 1 && found.by_name)
        return remove_name(store, &found, caller, err);
    if (count < 0 || (found.model && registry_add_names(store->registry, found.model, err) < 0))
        return -1;
    struct json_object *names = json_get(found.model, "names");
    if (json_length(names) > 1 && !force)
        return err_set(err, ERR_INVALID_REQUEST, "%s has %zu names; remove them one by one, or all with --force",
                       found.display_name, json_length(names));

    const char *key = folder ? folder : id;
    if (!force && caller->is_busy(caller->context, key))
        return err_set(err, ERR_BUSY, "%s is in use; wait, or stop its requests with --force", found.display_name);
    if (registry_drop_model(store->registry, id, err) < 0)
        return -1;
    caller->unload(caller->context, key);
    log_info("removed %s", found.display_name);
    collect_and_reply(store, names ? json_object_get(names) : json_object_new_array(), folder ? NULL : id,
                      (struct gc_run){ .drop_derived_dir = TAKE(derived_dir), .drop_prompts = xstrdup(id) }, caller);
    return 0;
}

int store_remove(struct store *store, const char *model, bool force, const struct store_caller *caller, struct err *err)
{
    if (remove_model(store, model, force, caller, err) == 0)
        return 0;
    return err->code == ERR_NO_SPACE && disk_reserve_release(store->home)
               ? remove_model(store, model, force, caller, err)
               : -1;
}

void store_remove_leftovers(struct store *store, bool partials, bool unlisted, const struct store_caller *caller)
{
    struct gc_run gc = { .drop_partials = partials, .drop_unlisted = unlisted };
    collect_and_reply(store, json_object_new_array(), NULL, gc, caller);
}

struct usage {
    uv_work_t work;
    struct blobs *blobs;
    const char *home;
    struct store_caller caller;
    struct json_object *listed, *ids, *result;
};

static void add_unlisted(struct usage *usage)
{
    AUTO(json_object) *unlisted = blobs_unlisted(usage->blobs, usage->listed);
    int64_t bytes = 0;
    json_object_object_foreach (unlisted, digest, size) {
        (void)digest;
        bytes += json_object_get_int64(size);
    }
    if (bytes)
        json_set_integer(usage->result, "unlisted_bytes", bytes);
}

static void measure(uv_work_t *work)
{
    struct usage *usage = CONTAINER_OF(work, struct usage, work);
    AUTO(json_object) *present = json_object_new_object();
    blobs_list(usage->blobs, BLOB_WHOLE, present);
    blobs_list(usage->blobs, BLOB_PARTIAL, present);
    struct json_object *partials = json_object_new_array();
    int64_t models_bytes = 0, partial_bytes = 0;
    json_object_object_foreach (present, digest, nothing) {
        int64_t size = json_integer(usage->listed, digest, -1);
        struct json_object *partial = NULL;
        if (size >= 0 && blobs_has(usage->blobs, digest, (uint64_t)size))
            models_bytes += size;
        else
            partial = partial_describe(usage->blobs, digest);
        if (partial)
            json_object_array_add(partials, partial);
        partial_bytes += json_integer(partial, "done_bytes", 0);
    }
    json_set_integer(usage->result, "models_bytes", models_bytes);
    json_set_integer(usage->result, "partial_bytes", partial_bytes);
    json_set(usage->result, "partials", partials);
    add_unlisted(usage);
    struct json_object *unpacked = unpacked_list(usage->home, usage->ids);
    int64_t unpacked_bytes = 0;
    for (size_t i = 0; i < json_length(unpacked); i++)
        unpacked_bytes += json_integer(json_item(unpacked, i), "size_bytes", 0);
    json_set_integer(usage->result, "unpacked_bytes", unpacked_bytes);
    json_set(usage->result, "unpacked", unpacked);
    uint64_t prompt_bytes = prompt_cache_bytes(usage->home);
    if (prompt_bytes)
        json_set_integer(usage->result, "prompt_cache_bytes", (int64_t)prompt_bytes);
    uint64_t free_bytes = file_free_bytes(blobs_folder(usage->blobs));
    json_set(usage->result, "free_bytes", free_bytes <= INT64_MAX ? json_object_new_int64((int64_t)free_bytes) : NULL);
}

static void on_measured(uv_work_t *work, UNUSED int status)
{
    AUTO_FREE struct usage *usage = CONTAINER_OF(work, struct usage, work);
    json_object_put(usage->listed);
    json_object_put(usage->ids);
    usage->caller.done(usage->caller.context, usage->result, NULL);
}

int store_usage(struct store *store, const struct store_caller *caller, struct err *err)
{
    AUTO(json_object) *models = NULL;
    AUTO(json_object) *ids = NULL;
    struct json_object *listed = NULL;
    if (registry_models(store->registry, &models, err) < 0 || registry_ids(store->registry, &ids, err) < 0 ||
        registry_blobs(store->registry, &listed, err) < 0)
        return -1;
    int64_t stored = 0;
    for (size_t i = 0; i < json_length(models); i++)
        stored += !json_get(json_item(models, i), "path");

    struct usage *usage = xcalloc(1, sizeof *usage);
    *usage = (struct usage){ .blobs = store->blobs, store->home, *caller, listed, TAKE(ids), json_object_new_object() };
    json_set_text(usage->result, "home", store->home);
    json_set_integer(usage->result, "models", stored);
    uv_queue_work(store->loop, &usage->work, measure, on_measured);
    return 0;
}
