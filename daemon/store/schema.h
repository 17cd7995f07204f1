/* schema.h: the registry's tables, and the steps that bring an older database to them. Step N, in SQL, leads from
 * version N to N + 1. Failures are as in database.h. */
#pragma once

#include "store/database.h"

/* Takes all the missing steps or none. A database that is past the last step is `unsupported`, and left as it is. */
MUST_USE int schema_migrate(sqlite3 *db, const char *const *steps, int count, struct err *err);

/* As schema_migrate(), with the registry's own steps. */
MUST_USE int schema_upgrade(sqlite3 *db, struct err *err);

/* The number of changes that the registry has had; 0 in a format that did not count them. */
MUST_USE int schema_generation(sqlite3 *db, int64_t *ret, struct err *err);
