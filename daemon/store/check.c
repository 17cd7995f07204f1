/* Checks a home: its registry, and the blobs of every model. */
#include "proto/util/mem.h"
#include "store/internal.h"
#include "store/progress.h"
#include "store/recovery.h"
#include "store/verify.h"

enum { MAX_CHECKS = 4 };

struct check {
    struct store *store;
    struct progress progress; /* until it ends, the fields below belong to its thread */
    bool hashes;

    struct json_object *listed;   /* {digest: size} */
    struct json_object *faults;   /* {digest: a word from fault_of()} */
    struct json_object *unlisted; /* {digest: size} */
    uint64_t done, total;         /* bytes to hash */
    struct err registry_fault;
    struct buf lost; /* what rebuilds of the registry have lost */
    int status;
    struct err err;
};

static void check_free(struct check *check)
{
    json_object_put(check->listed);
    json_object_put(check->faults);
    json_object_put(check->unlisted);
    buf_done(&check->lost);
    free(check);
}

DEFINE_AUTO(check, check_free);

static int advance(void *context, uint64_t bytes, struct err *err)
{
    struct check *check = context;
    check->done += bytes;
    progress_update(&check->progress, "blobs", check->done, check->total);
    return progress_check_cancel(&check->progress, err);
}

/* Returns NULL if nothing is known to be wrong. A blob with no saved result is one that an older release stored. */
static const char *fault_of(const struct blobs *blobs, const char *digest, enum blob_state state, bool has_its_size)
{
    if (state == BLOB_MISSING || state == BLOB_UNREADABLE)
        return state == BLOB_MISSING ? "missing" : "unreadable";
    if (state == BLOB_DAMAGED || !has_its_size)
        return "damaged";
    return state == BLOB_UNVERIFIED && blobs_exists(blobs, digest, BLOB_HASH_RESULT) ? "changed" : NULL;
}

/* Removing the copy that a model was imported from is no fault, but only hashing tells that from a hidden write. */
static bool must_hash(const struct check *check, const char *digest)
{
    return check->hashes || verify_only_ctime_differs(check->store->blobs, digest);
}

static int check_blob(struct check *check, const char *digest, uint64_t size, struct err *err)
{
    const struct blobs *blobs = check->store->blobs;
    uint64_t found = size;
    int state = verify_saved_state(blobs, digest, &found);
    if (must_hash(check, digest))
        state = verify_blob(blobs, digest, (struct verify_observer){ advance, check }, err);
    if (state < 0)
        return -1;
    const char *fault = fault_of(blobs, digest, state, found == size);
    if (fault)
        json_set_text(check->faults, digest, fault);
    return progress_check_cancel(&check->progress, err);
}

static int check_blobs(struct check *check, struct err *err)
{
    json_object_object_foreach (check->listed, each, bytes) {
        check->total += must_hash(check, each) ? json_object_get_uint64(bytes) : 0;
    }
    json_object_object_foreach (check->listed, digest, size) {
        if (check_blob(check, digest, json_object_get_uint64(size), err) < 0)
            return -1;
    }
    check->unlisted = blobs_unlisted(check->store->blobs, check->listed);
    return 0;
}

static void run(struct progress *progress)
{
    struct check *check = CONTAINER_OF(progress, struct check, progress);
    struct err fault;
    if (recovery_check(check->store->home, &check->lost, &fault) < 0)
        check->registry_fault = fault;
    check->status = check_blobs(check, &check->err);
}

/* This and add_unlisted() ask the registry again, since models may have come and gone during the check. A damaged model
 * is unloaded, so that its next request is refused. */
static int add_faults(const struct check *check, struct json_object *result, struct err *err)
{
    struct json_object *rows = json_add_array(result, "faults");
    json_object_object_foreach (check->faults, digest, fault) {
        AUTO(json_object) *users = NULL;
        if (registry_blob_users(check->store->registry, digest, &users, err) < 0)
            return -1;
        for (size_t i = 0; i < json_length(users); i++) {
            struct json_object *row = json_item(users, i);
            AUTO(json_object) *model = NULL;
            AUTO_FREE char *repair = NULL;
            if (registry_model(check->store->registry, json_text(row, "id", ""), &model, err) < 0 ||
                store_repair_advice(check->store, model, json_text(row, "model", ""), &repair, err) < 0)
                return -1;
            json_set_text(row, "remedy", repair);
            json_set(row, "fault", json_object_get(fault));
            json_object_array_add(rows, json_object_get(row));
            if (check->hashes)
                check->progress.caller.unload(check->progress.caller.context, json_text(row, "id", ""));
        }
    }
    return 0;
}

static int add_unlisted(const struct check *check, struct json_object *result, struct err *err)
{
    int64_t bytes = 0;
    json_object_object_foreach (check->unlisted, digest, size) {
        int64_t listed;
        if (registry_blob_size(check->store->registry, digest, &listed, err) < 0)
            return -1;
        bytes += listed < 0 ? json_object_get_int64(size) : 0;
    }
    json_set_integer(result, "unlisted_bytes", bytes);
    return 0;
}

static int describe(const struct check *check, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *result = json_object_new_object();
    struct json_object *rebuild = NULL;
    if (add_faults(check, result, err) < 0 || add_unlisted(check, result, err) < 0 ||
        registry_last_rebuild(check->store->registry, &rebuild, err) < 0)
        return -1;
    json_set_integer(result, "verified_bytes", (int64_t)check->done);
    if (rebuild)
        json_set(result, "rebuilt", rebuild);
    if (check->lost.size)
        json_set_text(result, "lost", check->lost.at);
    if (check->registry_fault.code)
        json_set_text(result, "registry_fault", check->registry_fault.msg);
    *ret = TAKE(result);
    return 0;
}

static void on_end(struct progress *progress)
{
    AUTO(check) *check = CONTAINER_OF(progress, struct check, progress);
    struct json_object *result = NULL;
    check->store->checks--;
    bool failed = check->status < 0 || describe(check, &result, &check->err) < 0;
    check->progress.caller.done(check->progress.caller.context, result, failed ? &check->err : NULL);
}

int store_check(struct store *store, bool hashes, const struct store_caller *caller, struct progress **ret,
                struct err *err)
{
    if (store->checks == MAX_CHECKS)
        return err_set(err, ERR_BUSY, "%d checks are running, which is the limit; try again when one ends", MAX_CHECKS);
    AUTO(check) *check = xcalloc(1, sizeof *check);
    *check = (struct check){ .store = store, .hashes = hashes, .faults = json_object_new_object() };
    if (registry_blobs(store->registry, &check->listed, err) < 0)
        return -1;
    check->progress = (struct progress){ .caller = *caller, .run = run, .on_end = on_end };
    if (progress_start(&check->progress, store->loop, &check->status, &check->err) < 0)
        return err_copy(err, &check->err);
    store->checks++;
    *ret = &TAKE(check)->progress;
    return 0;
}

int store_check_registry(const char *home, struct err *err)
{
    AUTO_BUF struct buf lost = { 0 };
    return recovery_check(home, &lost, err) ?: lost.size ? err_set(err, ERR_IO, "%s", lost.at) : 0;
}
