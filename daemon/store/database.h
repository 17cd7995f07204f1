/* database.h: statements on the registry's SQLite database, with rows as JSON.
 *
 * Each function that fails because the database is corrupt returns DATABASE_DAMAGED, and for any other cause -1. */
#pragma once

#include "base/json.h"

#include <sqlite3.h>

enum { DATABASE_DAMAGED = -2 };

/* The values of a statement's parameters, as text or NULL. */
enum { DATABASE_MAX_VALUES = 5 };
#define WITH(...) ((const char *[DATABASE_MAX_VALUES]){ __VA_ARGS__ })

/* Runs one statement. `ret`, unless it is NULL, gets an array of the rows, without their null columns. */
MUST_USE int database_query(sqlite3 *db, const char *sql, const char **values, struct json_object **ret,
                            struct err *err);

/* Runs any number of statements that have no parameters. */
MUST_USE int database_run(sqlite3 *db, const char *sql, struct err *err);

/* Ends a transaction that has failed, if SQLite has not ended it already. */
void database_roll_back(sqlite3 *db);

/* Runs SQLite's integrity check, which reads every page and index. */
MUST_USE int database_check(sqlite3 *db, struct err *err);

/* Reports the database's last failure. */
MUST_USE int database_fault(sqlite3 *db, struct err *err);

/* A member of a row as a parameter's value: an integer's digits, a text, or NULL. */
static inline const char *database_value(struct json_object *row, const char *column)
{
    return json_object_get_string(json_get(row, column));
}
