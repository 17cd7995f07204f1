/* A worker lists the candidates, the loop looks them up in the registry, and a worker deletes. So a run's cost follows
 * what there is to delete, and not what is stored. */
#include "store/gc.h"

#include "base/derived_dir.h"
#include "base/log.h"
#include "store/disk_reserve.h"
#include "store/hub/partial.h"
#include "store/oci/members.h"
#include "store/prompt_cache.h"
#include "store/unpacked.h"
#include "store/verify.h"

static void list_candidates(uv_work_t *request)
{
    struct gc_run *gc = CONTAINER_OF(request, struct gc_run, work);
    if (gc->drop_derived_dir)
        gc->freed += derived_dir_delete(gc->drop_derived_dir);
    gc->digests = json_object_new_object();
    blobs_list(gc->store->blobs, BLOB_PARTIAL, gc->digests);
    if (gc->drop_unlisted)
        blobs_list(gc->store->blobs, BLOB_WHOLE, gc->digests);
    gc->derived_dirs = unpacked_ids(gc->store->home);
    if (gc->drop_prompts)
        gc->freed += prompt_cache_delete(gc->store->home, gc->drop_prompts, true);
    gc->prompts = json_object_new_object();
    prompt_cache_add_ids(gc->store->home, gc->prompts);
}

static int look_up_models(struct registry *registry, struct json_object *ids, struct err *err)
{
    json_object_object_foreach (ids, id, unknown) {
        AUTO(json_object) *model = NULL;
        if (registry_model(registry, id, &model, err) < 0)
            return -1;
        json_set_flag(ids, id, model != NULL);
    }
    return 0;
}

static int look_up_candidates(struct gc_run *gc, struct err *err)
{
    struct registry *registry = gc->store->registry;
    AUTO(json_object) *garbage = NULL;
    if (registry_garbage(registry, &garbage, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(garbage); i++) {
        const char *digest = json_text(json_item(garbage, i), "digest", "");
        json_set_flag(gc->garbage, digest, true);
        json_set(gc->digests, digest, NULL);
    }
    json_object_object_foreach (gc->digests, digest, nothing) {
        int64_t size;
        if (registry_blob_size(registry, digest, &size, err) < 0)
            return -1;
        json_set_integer(gc->digests, digest, size);
    }
    return look_up_models(registry, gc->derived_dirs, err) ?: look_up_models(registry, gc->prompts, err);
}

static uint64_t collect_blob(const struct gc_run *gc, const char *digest, int64_t size)
{
    struct blobs *blobs = gc->store->blobs;
    bool unwanted =
        size < 0 && (gc->drop_unlisted || json_get(gc->garbage, digest) || blobs_exists(blobs, digest, BLOB_RECORD));
    enum blob_part first = unwanted ? BLOB_HASH_RESULT : BLOB_PARTIAL;
    if (gc->drop_partials || (size >= 0 && verify_is_usable(blobs, digest, (uint64_t)size)))
        return blobs_delete(blobs, digest, first);
    AUTO(json_object) *unfinished = partial_describe(blobs, digest);
    return blobs_delete(blobs, digest, unfinished ? BLOB_STAGED : first);
}

static void delete_candidates(uv_work_t *request)
{
    struct gc_run *gc = CONTAINER_OF(request, struct gc_run, work);
    /* The removal must reach the disk first, or a power cut could bring back a model whose files have gone. */
    registry_flush(gc->store->registry);
    json_object_object_foreach (gc->digests, digest, value) {
        gc->freed += collect_blob(gc, digest, json_object_get_int64(value));
        if (json_get(gc->garbage, digest) && !blobs_exists(gc->store->blobs, digest, BLOB_WHOLE))
            json_object_array_add(gc->cleared, json_object_new_string(digest));
    }
    if (json_object_object_length(gc->digests))
        members_collect(gc->store->blobs);
    gc->freed += unpacked_collect(gc->store->home, gc->derived_dirs);
    json_object_object_foreach (gc->prompts, id, has_model) {
        if (!json_object_get_boolean(has_model))
            gc->freed += prompt_cache_delete(gc->store->home, id, gc->drop_unlisted);
    }
    disk_reserve_hold(gc->store->home, DISK_RESERVE_BYTES);
}

static void begin(struct gc_run *gc);

static void end(uv_work_t *request, UNUSED int status)
{
    struct gc_run *gc = CONTAINER_OF(request, struct gc_run, work);
    struct store *store = gc->store;
    struct err err;
    if (registry_clear_garbage(store->registry, gc->cleared, &err) < 0)
        log_warning("deleted files are still noted as garbage: %s", err.msg);
    json_object_put(gc->digests);
    json_object_put(gc->garbage);
    json_object_put(gc->derived_dirs);
    json_object_put(gc->cleared);
    json_object_put(gc->prompts);
    free(gc->drop_derived_dir);
    free(gc->drop_prompts);
    STAILQ_REMOVE_HEAD(&store->gc_queue, link);
    if (!STAILQ_EMPTY(&store->gc_queue))
        begin(STAILQ_FIRST(&store->gc_queue));
    gc->done(gc, gc->freed);
}

static void on_listed(uv_work_t *request, UNUSED int status)
{
    struct gc_run *gc = CONTAINER_OF(request, struct gc_run, work);
    struct err err;
    blobs_release(gc->store->blobs, gc->releases);
    if (look_up_candidates(gc, &err) == 0) {
        uv_queue_work(gc->store->loop, request, delete_candidates, end);
        return;
    }
    log_warning("unused files are left in the store: %s", err.msg);
    end(request, 0);
}

static void begin(struct gc_run *gc)
{
    gc->garbage = json_object_new_object();
    gc->cleared = json_object_new_array();
    uv_queue_work(gc->store->loop, &gc->work, list_candidates, on_listed);
}

void gc_start(struct store *store, struct gc_run *gc)
{
    gc->store = store;
    STAILQ_INSERT_TAIL(&store->gc_queue, gc, link);
    if (STAILQ_FIRST(&store->gc_queue) == gc)
        begin(gc);
}
