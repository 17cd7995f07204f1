#include "store/schema.h"

#include "base/str.h"

int schema_fault(sqlite3 *db, struct err *err)
{
    return err_set(err, sqlite3_errcode(db) == SQLITE_FULL ? ERR_NO_SPACE : ERR_IO, "%s", sqlite3_errmsg(db));
}

static int read_version(void *version, __attribute__((unused)) int count, char **values,
                        __attribute__((unused)) char **columns)
{
    *(long *)version = strtol(values[0], NULL, 10);
    return 0;
}

int schema_migrate(sqlite3 *db, const char *const *steps, int count, struct err *err)
{
    long version = 0;
    if (sqlite3_exec(db, "PRAGMA user_version", read_version, &version, NULL) != SQLITE_OK)
        return schema_fault(db, err);
    if (version < 0 || version > count)
        return err_set(err, ERR_UNSUPPORTED,
                       "a newer moed wrote it (format %ld, and this one knows up to %d); upgrade, or use another home",
                       version, count);
    if (version == count)
        return 0;

    AUTO_BUF struct buf script = { 0 };
    buf_format(&script, "BEGIN;");
    for (; version < count; version++)
        buf_format(&script, "%s;", steps[version]);
    buf_format(&script, "PRAGMA user_version = %d; COMMIT", count);
    if (sqlite3_exec(db, script.at, NULL, NULL, NULL) == SQLITE_OK)
        return 0;
    int status = schema_fault(db, err);
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return status;
}
