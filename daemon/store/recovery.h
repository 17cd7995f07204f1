/* recovery.h: opens a home's registry.db, and makes it and the manifests (manifests.h) agree.
 *
 * A change is committed to the database, with the next generation number. Then its manifests are published, and then
 * that number. So the two numbers tell which side to trust:
 *
 *     the database is ahead     a kill came between the writes, and the manifests are written again
 *     the manifests are ahead   the database is new, or has lost its write-ahead log, and is rebuilt from them
 *     neither                   the database wins, unless the saved checksum shows that its rows have been altered
 *
 * A database that is corrupt is first moved to registry.db.damaged, and a new one takes its place.
 *
 * If a rebuild finds a name whose model is lost, it makes a placeholder with that model's id and no files. So the name
 * and its settings stay, and work again once the model is pulled. Any other loss is described in registry.lost. */
#pragma once

#include "store/database.h"
#include "store/manifests.h"

MUST_USE int recovery_open(struct manifests *manifests, sqlite3 **ret, struct err *err);

/* Saves the checksum of the rows, and closes the database, which may be NULL. */
void recovery_close(struct manifests *manifests, sqlite3 *db);

/* Makes the manifests hold exactly what the database does. */
MUST_USE int recovery_write_manifests(struct manifests *manifests, sqlite3 *db, struct err *err);

/* Fails, with the cause, if registry.db is missing, corrupt or out of date. Otherwise appends to `lost` what rebuilds
 * have lost and the user has yet to restore. It changes nothing, and may run on any thread or beside a daemon. */
MUST_USE int recovery_check(const char *home, struct buf *lost, struct err *err);
