/* transaction.h: one change of the registry, made in the database and in the manifests (recovery.h).
 *
 * The manifests are staged before the commit, so a full disk refuses the whole change. Failures are as in database.h.
 */
#pragma once

#include "store/database.h"
#include "store/manifests.h"

struct transaction {
    struct manifests *manifests;
    sqlite3 *db;
    struct json_object *keys[MANIFEST_KINDS]; /* those whose manifests the change affects, as an object's keys */
};

/* Calls `change`, which runs statements on `db` and calls transaction_touch(), and commits if that succeeds. */
typedef int change_fn(struct transaction *transaction, const void *argument, struct err *err);
MUST_USE int transaction_run(struct manifests *manifests, sqlite3 *db, change_fn *change, const void *argument,
                             struct err *err);

/* Notes that the rows of a model's id, or of a name's key, have been added, changed or deleted. */
void transaction_touch(struct transaction *transaction, enum manifest_kind kind, const char *key);
