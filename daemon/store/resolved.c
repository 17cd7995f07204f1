/* Copies and frees a resolved model, and verifies its blobs before a request reads them. */
#include "store/store.h"

#include "base/log.h"
#include "proto/util/mem.h"
#include "store/verify.h"

struct resolved_model resolved_copy(const struct resolved_model *resolved)
{
    return (struct resolved_model){ xstrdup(resolved->key), xstrdup(resolved->name), resolved->blobs,
                                    fileset_copy(resolved->files),
                                    resolved->repair ? xstrdup(resolved->repair) : NULL };
}

void resolved_done(struct resolved_model *resolved)
{
    free(resolved->key);
    free(resolved->name);
    free(resolved->repair);
    fileset_free(resolved->files);
    *resolved = (struct resolved_model){ 0 };
}

static int advance(void *context, uint64_t bytes, struct err *err)
{
    struct verify_progress *verifying = context;
    verifying->done += bytes;
    return verifying->cancelled ? err_set(err, ERR_CANCELLED, "the request was cancelled") : 0;
}

static int refuse(const struct resolved_model *resolved, const char *file, int state, struct err *err)
{
    if (state == BLOB_UNREADABLE)
        return err_set(err, ERR_IO, "the stored %s: %s; if that persists, %s", file, err->msg, resolved->repair);
    return err_set(err, ERR_BAD_CHECKPOINT, "the stored %s %s; %s", file,
                   state == BLOB_MISSING ? "is missing" : "has changed, and no longer matches its hash",
                   resolved->repair);
}

int resolved_verify(const struct resolved_model *resolved, struct verify_progress *verifying, struct err *err)
{
    if (!resolved->blobs)
        return 0;
    AUTO(json_object) *names = fileset_names(resolved->files);
    AUTO(json_object) *unverified = json_object_new_object(); /* {digest: file} */
    uint64_t total = 0;
    for (size_t i = 0; i < json_length(names); i++) {
        const char *file = json_str(json_item(names, i)).at;
        AUTO_FREE char *path = fileset_path(resolved->files, file);
        uint64_t size = 0;
        enum blob_state state = verify_saved_state(resolved->blobs, basename(path), &size);
        if (state == BLOB_MISSING || state == BLOB_DAMAGED)
            return refuse(resolved, file, state, err);
        if (state == BLOB_UNVERIFIED && !json_get(unverified, basename(path))) {
            json_set_text(unverified, basename(path), file);
            total += size;
        }
    }
    verifying->done = 0;
    verifying->total = total;
    if (total)
        log_info("verifying %s of %s, since those files are not known to be unchanged", size_text(total).text,
                 resolved->name);
    json_object_object_foreach (unverified, digest, name) {
        int state = verify_blob(resolved->blobs, digest, (struct verify_observer){ advance, verifying }, err);
        if (state != BLOB_INTACT)
            return state < 0 ? -1 : refuse(resolved, json_str(name).at, state, err);
    }
    return 0;
}
