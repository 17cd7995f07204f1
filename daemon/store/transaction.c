#include "store/transaction.h"

#include "base/log.h"
#include "store/recovery.h"
#include "store/rows.h"
#include "store/schema.h"

void transaction_touch(struct transaction *transaction, enum manifest_kind kind, const char *key)
{
    json_set(transaction->keys[kind], key, NULL);
}

/* Fills `staged` with {hash: true} for each manifest that is to be replaced, and false for each to be deleted. */
static int stage(const struct transaction *transaction, enum manifest_kind kind, struct json_object *staged,
                 struct err *err)
{
    json_object_object_foreach (transaction->keys[kind], key, nothing) {
        AUTO(json_object) *manifest = NULL;
        struct digest hash = manifest_hash(key);
        int status = rows_export(transaction->db, kind, key, &manifest, err);
        if (status < 0 ||
            (manifest && (status = manifest_stage(transaction->manifests, kind, hash.hex, manifest, err)) < 0))
            return status;
        json_set_flag(staged, hash.hex, manifest != NULL);
    }
    return 0;
}

static void unstage(struct manifests *manifests, enum manifest_kind kind, struct json_object *staged)
{
    json_object_object_foreach (staged, hash, replaced)
        manifest_unstage(manifests, kind, hash);
}

static int publish(struct manifests *manifests, enum manifest_kind kind, struct json_object *staged, struct err *err)
{
    json_object_object_foreach (staged, hash, replaced) {
        if ((json_object_get_boolean(replaced) ? manifest_publish : manifest_delete)(manifests, kind, hash, err) < 0)
            return -1;
    }
    return 0;
}

/* The change is committed by now, so it stands even if the manifests cannot follow. Their generation then stays behind,
 * and the next change or start writes them all. */
static void update_manifests(const struct transaction *transaction, int64_t previous, struct json_object *models,
                             struct json_object *names)
{
    struct manifests *manifests = transaction->manifests;
    struct err err;
    int status = publish(manifests, MANIFEST_MODEL, models, &err) ?: publish(manifests, MANIFEST_NAME, names, &err);
    if (status == 0 && manifests_generation(manifests_home(manifests)) == previous)
        status = manifests_set_generation(manifests, previous + 1, &err);
    else
        status = recovery_write_manifests(manifests, transaction->db, &err);
    if (status < 0)
        log_warning("the manifests are out of date: %s", err.msg);
}

static int commit(const struct transaction *transaction, struct err *err)
{
    AUTO(json_object) *models = json_object_new_object();
    AUTO(json_object) *names = json_object_new_object();
    int64_t previous;
    int status;
    if ((status = schema_generation(transaction->db, &previous, err)) < 0 ||
        (status = stage(transaction, MANIFEST_MODEL, models, err)) < 0 ||
        (status = stage(transaction, MANIFEST_NAME, names, err)) < 0 ||
        (status = database_run(transaction->db, "UPDATE state SET generation = generation + 1; COMMIT", err)) < 0) {
        unstage(transaction->manifests, MANIFEST_MODEL, models);
        unstage(transaction->manifests, MANIFEST_NAME, names);
        return status;
    }
    update_manifests(transaction, previous, models, names);
    return 0;
}

int transaction_run(struct manifests *manifests, sqlite3 *db, change_fn *change, const void *argument, struct err *err)
{
    AUTO(json_object) *models = json_object_new_object();
    AUTO(json_object) *names = json_object_new_object();
    struct transaction transaction = { manifests, db, { [MANIFEST_MODEL] = models, [MANIFEST_NAME] = names } };
    int status = database_run(db, "BEGIN", err) ?: change(&transaction, argument, err) ?: commit(&transaction, err);
    if (status < 0)
        database_roll_back(db);
    return status;
}
