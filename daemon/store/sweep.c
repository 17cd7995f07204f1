#include "store/sweep.h"

#include "base/annex.h"
#include "base/log.h"
#include "store/partial.h"
#include "store/reserve.h"
#include "store/unpacked.h"

static uint64_t sweep_one(const struct sweep *sweep, const char *digest)
{
    struct blobs *blobs = sweep->store->blobs;
    int64_t size = json_integer(sweep->listed, digest, -1);
    enum blob_part first = size < 0 ? BLOB_WHOLE : BLOB_PARTIAL;
    if (sweep->drop_partials || (size >= 0 && blobs_has(blobs, digest, (uint64_t)size)))
        return blobs_delete(blobs, digest, first);
    AUTO(json_object) *unfinished = partial_describe(blobs, digest);
    return unfinished ? 0 : blobs_delete(blobs, digest, first);
}

static void work(uv_work_t *request)
{
    struct sweep *sweep = CONTAINER_OF(request, struct sweep, work);
    if (sweep->drop_annex)
        sweep->freed += annex_delete(sweep->drop_annex);
    if (!sweep->models)
        return;
    /* Or a power cut could bring back a model whose files have gone. */
    registry_flush(sweep->store->registry);
    AUTO(json_object) *present = blobs_list(sweep->store->blobs);
    json_object_object_foreach (present, digest, nothing)
        sweep->freed += sweep_one(sweep, digest);
    sweep->freed += unpacked_sweep(sweep->store->home, sweep->models);
    reserve_hold(sweep->store->home);
}

static void begin(struct sweep *sweep);

static void end(uv_work_t *request, __attribute__((unused)) int status)
{
    struct sweep *sweep = CONTAINER_OF(request, struct sweep, work);
    struct store *store = sweep->store;
    json_object_put(sweep->listed);
    json_object_put(sweep->models);
    free(sweep->drop_annex);
    STAILQ_REMOVE_HEAD(&store->sweeps, link);
    if (!STAILQ_EMPTY(&store->sweeps))
        begin(STAILQ_FIRST(&store->sweeps));
    sweep->done(sweep, sweep->freed);
}

static void begin(struct sweep *sweep)
{
    struct store *store = sweep->store;
    struct err err;
    blobs_release(store->blobs, sweep->releases);
    if (registry_blobs(store->registry, &sweep->listed, &err) < 0 ||
        registry_ids(store->registry, &sweep->models, &err) < 0)
        log_warning("unused files are left in the store: %s", err.msg);
    uv_queue_work(store->loop, &sweep->work, work, end);
}

void sweep_start(struct store *store, struct sweep *sweep)
{
    sweep->store = store;
    STAILQ_INSERT_TAIL(&store->sweeps, sweep, link);
    if (STAILQ_FIRST(&store->sweeps) == sweep)
        begin(sweep);
}
