/* schema.h: brings a database to the newest version of its schema. Step N, in SQL, leads from version N to N + 1. */
#pragma once

#include "base/err.h"

#include <sqlite3.h>

/* Takes all the missing steps or none. A database that is past the last step is `unsupported`, and left as it is. */
MUST_USE int schema_migrate(sqlite3 *db, const char *const *steps, int count, struct err *err);

/* Reports the database's last failure, and returns -1. */
MUST_USE int schema_fault(sqlite3 *db, struct err *err);
