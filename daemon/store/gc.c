/* A worker lists what might go, the loop looks that up in the registry, and a worker deletes. So a sweep costs what
 * there is to delete, and not what is stored. */
#include "store/gc.h"

#include "base/derived_dir.h"
#include "base/log.h"
#include "store/disk_reserve.h"
#include "store/hub/partial.h"
#include "store/unpacked.h"
#include "store/verify.h"

static void list_candidates(uv_work_t *request)
{
    struct sweep *sweep = CONTAINER_OF(request, struct sweep, work);
    if (sweep->drop_annex)
        sweep->freed += annex_delete(sweep->drop_annex);
    sweep->digests = json_object_new_object();
    blobs_list(sweep->store->blobs, BLOB_PARTIAL, sweep->digests);
    if (sweep->drop_unlisted)
        blobs_list(sweep->store->blobs, BLOB_WHOLE, sweep->digests);
    sweep->annexes = unpacked_ids(sweep->store->home);
}

static int look_up_candidates(struct sweep *sweep, struct err *err)
{
    struct registry *registry = sweep->store->registry;
    AUTO(json_object) *garbage = NULL;
    if (registry_garbage(registry, &garbage, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(garbage); i++) {
        const char *digest = json_text(json_item(garbage, i), "digest", "");
        json_set_flag(sweep->garbage, digest, true);
        json_set(sweep->digests, digest, NULL);
    }
    json_object_object_foreach (sweep->digests, digest, nothing) {
        (void)nothing;
        int64_t size;
        if (registry_blob_size(registry, digest, &size, err) < 0)
            return -1;
        json_set_integer(sweep->digests, digest, size);
    }
    json_object_object_foreach (sweep->annexes, id, unknown) {
        (void)unknown;
        AUTO(json_object) *model = NULL;
        if (registry_model(registry, id, &model, err) < 0)
            return -1;
        json_set_flag(sweep->annexes, id, model != NULL);
    }
    return 0;
}

static uint64_t sweep_one(const struct sweep *sweep, const char *digest, int64_t size)
{
    struct blobs *blobs = sweep->store->blobs;
    bool unwanted = size < 0 && (sweep->drop_unlisted || json_get(sweep->garbage, digest) ||
                                 blobs_exists(blobs, digest, BLOB_RECORD));
    enum blob_part first = unwanted ? BLOB_VERDICT : BLOB_PARTIAL;
    if (sweep->drop_partials || (size >= 0 && verify_is_usable(blobs, digest, (uint64_t)size)))
        return blobs_delete(blobs, digest, first);
    AUTO(json_object) *unfinished = partial_describe(blobs, digest);
    return unfinished ? 0 : blobs_delete(blobs, digest, first);
}

static void delete_candidates(uv_work_t *request)
{
    struct sweep *sweep = CONTAINER_OF(request, struct sweep, work);
    /* Or a power cut could bring back a model whose files have gone. */
    registry_flush(sweep->store->registry);
    json_object_object_foreach (sweep->digests, digest, value) {
        sweep->freed += sweep_one(sweep, digest, json_object_get_int64(value));
        if (json_get(sweep->garbage, digest) && !blobs_exists(sweep->store->blobs, digest, BLOB_WHOLE))
            json_object_array_add(sweep->cleared, json_object_new_string(digest));
    }
    sweep->freed += unpacked_sweep(sweep->store->home, sweep->annexes);
    reserve_hold(sweep->store->home);
}

static void begin(struct sweep *sweep);

static void end(uv_work_t *request, __attribute__((unused)) int status)
{
    struct sweep *sweep = CONTAINER_OF(request, struct sweep, work);
    struct store *store = sweep->store;
    struct err err;
    if (registry_clear_garbage(store->registry, sweep->cleared, &err) < 0)
        log_warning("deleted files are still noted as garbage: %s", err.msg);
    json_object_put(sweep->digests);
    json_object_put(sweep->garbage);
    json_object_put(sweep->annexes);
    json_object_put(sweep->cleared);
    free(sweep->drop_annex);
    STAILQ_REMOVE_HEAD(&store->sweeps, link);
    if (!STAILQ_EMPTY(&store->sweeps))
        begin(STAILQ_FIRST(&store->sweeps));
    sweep->done(sweep, sweep->freed);
}

static void on_listed(uv_work_t *request, __attribute__((unused)) int status)
{
    struct sweep *sweep = CONTAINER_OF(request, struct sweep, work);
    struct err err;
    blobs_release(sweep->store->blobs, sweep->releases);
    if (look_up_candidates(sweep, &err) == 0) {
        uv_queue_work(sweep->store->loop, request, delete_candidates, end);
        return;
    }
    log_warning("unused files are left in the store: %s", err.msg);
    end(request, 0);
}

static void begin(struct sweep *sweep)
{
    sweep->garbage = json_object_new_object();
    sweep->cleared = json_object_new_array();
    uv_queue_work(sweep->store->loop, &sweep->work, list_candidates, on_listed);
}

void sweep_start(struct store *store, struct sweep *sweep)
{
    sweep->store = store;
    STAILQ_INSERT_TAIL(&store->sweeps, sweep, link);
    if (STAILQ_FIRST(&store->sweeps) == sweep)
        begin(sweep);
}
