/* recovery.h: opens a home's registry.db, and makes it and the manifests (manifests.h) agree.
 *
 * A change is committed to the database, with the next generation number. Then its manifests are published, and then
 * that number. So the two numbers tell which side to trust:
 *
 *     the database is ahead     a kill came between the writes, and the manifests are written again
 *     the manifests are ahead   the database is new, or has lost its write-ahead log, and is rebuilt from them
 *     neither                   an intact manifest wins, and one that is damaged or missing is written again
 *
 * A database that is corrupt is first moved to registry.db.damaged, and a new one takes its place. */
#pragma once

#include "store/database.h"

MUST_USE int recovery_open(const char *home, sqlite3 **ret, struct err *err);

/* Makes the manifests hold exactly what the database does. */
MUST_USE int recovery_write_manifests(const char *home, sqlite3 *db, struct err *err);

/* Fails, with the cause, if registry.db is missing, corrupt or out of date. It changes nothing, and may run on any
 * thread or beside a daemon. */
MUST_USE int recovery_check(const char *home, struct err *err);
