#include "store/database.h"

int database_fault(sqlite3 *db, struct err *err)
{
    int code = sqlite3_errcode(db);
    err_write(err, code == SQLITE_FULL ? ERR_NO_SPACE : ERR_IO, "%s", sqlite3_errmsg(db));
    /* Our statements are fixed, so SQLITE_ERROR means that a table is missing or that the header is wrong. */
    return code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR ? DATABASE_DAMAGED : -1;
}

static struct json_object *read_row(sqlite3_stmt *statement)
{
    struct json_object *row = json_object_new_object();
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        const char *column = sqlite3_column_name(statement, i);
        if (sqlite3_column_type(statement, i) == SQLITE_INTEGER)
            json_set_integer(row, column, sqlite3_column_int64(statement, i));
        else if (sqlite3_column_type(statement, i) == SQLITE_TEXT)
            json_set_text(row, column, (const char *)sqlite3_column_text(statement, i));
    }
    return row;
}

int database_query(sqlite3 *db, const char *sql, const char **values, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = json_object_new_array();
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(db, sql, -1, &statement, NULL);
    int count = values ? sqlite3_bind_parameter_count(statement) : 0;
    for (int i = 0; code == SQLITE_OK && i < MIN(count, DATABASE_MAX_VALUES); i++)
        code = sqlite3_bind_text(statement, i + 1, values[i], -1, SQLITE_STATIC);
    if (code == SQLITE_OK)
        while ((code = sqlite3_step(statement)) == SQLITE_ROW)
            json_object_array_add(rows, read_row(statement));
    sqlite3_finalize(statement);
    if (code != SQLITE_DONE)
        return database_fault(db, err);
    if (ret)
        *ret = TAKE(rows);
    return 0;
}

int database_run(sqlite3 *db, const char *sql, struct err *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : database_fault(db, err);
}

void database_roll_back(sqlite3 *db)
{
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
}

int database_check(sqlite3 *db, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    int status = database_query(db, "PRAGMA integrity_check(1)", NULL, &rows, err);
    if (status < 0 || strcmp(json_text(json_item(rows, 0), "integrity_check", ""), "ok") == 0)
        return status;
    err_write(err, ERR_IO, "it fails SQLite's integrity check");
    return DATABASE_DAMAGED;
}
