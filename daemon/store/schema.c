#include "store/schema.h"

#include "base/log.h"
#include "proto/util/mem.h"
#include "store/digest.h"
#include "store/remote_settings.h"

#include <inttypes.h>

enum { FIRST_WITH_GENERATION = 3 };

/* A step that has been released never changes: add another. A name's row outlives a move to another model, so that
 * whatever belongs to a name can refer to it. */
static const char *const STEPS[] = {
    "CREATE TABLE models (id TEXT PRIMARY KEY, created INTEGER NOT NULL, summary TEXT NOT NULL,"
    "    revision TEXT, path TEXT);"
    "CREATE TABLE files (model TEXT NOT NULL REFERENCES models ON DELETE CASCADE, name TEXT NOT NULL,"
    "    size_bytes INTEGER NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (model, name));"
    "CREATE TABLE names (key TEXT PRIMARY KEY COLLATE NOCASE, name TEXT NOT NULL,"
    "    model TEXT NOT NULL REFERENCES models ON DELETE CASCADE)",

    /* The key is a name's, or the id of a folder, which needs no row elsewhere to have settings. */
    "CREATE TABLE settings (key TEXT PRIMARY KEY COLLATE NOCASE, map TEXT NOT NULL);"
    "CREATE TRIGGER forget_settings AFTER DELETE ON names BEGIN DELETE FROM settings WHERE key = old.key; END",

    /* `garbage` has the blobs of removed models until they are deleted. `state` has one row. */
    "CREATE INDEX names_by_model ON names (model);"
    "CREATE INDEX files_by_digest ON files (digest);"
    "CREATE TABLE garbage (digest TEXT PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TABLE state (generation INTEGER NOT NULL, rebuilt INTEGER, rebuilt_because TEXT);"
    "INSERT INTO state (generation) VALUES (0);"
    /* Format 2 let a path have a remote, and let a name keep its remote when a tag moved it to local weights. The sign
     * of the second is a weightless model whose id is made from a name that no longer points at it. */
    "UPDATE settings SET map = without_remote(coalesce((SELECT path FROM models WHERE id = key), key), map)"
    "    WHERE key NOT IN (SELECT key FROM names) OR key IN"
    "    (SELECT key FROM names JOIN models AS was ON was.id = id_of(key) JOIN models AS now ON now.id = model"
    "     WHERE coalesce(now.revision, now.path) IS NOT NULL);"
    "DELETE FROM settings WHERE map = '{}';"
    "DELETE FROM models WHERE coalesce(revision, path) IS NULL AND id NOT IN (SELECT model FROM names)",
};

static const char *text_of(sqlite3_value *value)
{
    return (const char *)sqlite3_value_text(value) ?: "";
}

static void id_of(sqlite3_context *context, UNUSED int count, sqlite3_value **values)
{
    sqlite3_result_text(context, xformat("sha256:%s", digest_sha256(str_of(text_of(values[0]))).hex), -1, free);
}

static void without_remote(sqlite3_context *context, UNUSED int count, sqlite3_value **values)
{
    AUTO(json_object) *settings = json_tokener_parse(text_of(values[1]));
    if (!json_get(settings, "remote")) {
        sqlite3_result_value(context, values[1]);
        return;
    }
    const char *key = text_of(values[0]);
    /* A path's settings are kept under a hash, so the path itself is known only if it has a tag. */
    log_warning("%s%s looked local, so its prompts no longer go to %s; `moe configure NAME --remote URL` sets a remote",
                starts_with(key, "sha256:") ? "the path for which `moe show` gives the id " : "", key,
                json_text(settings, "remote", ""));
    remote_settings_replace(settings, NULL);
    sqlite3_result_text(context, json_object_to_json_string_ext(settings, JSON_C_TO_STRING_PLAIN), -1,
                        SQLITE_TRANSIENT);
}

static int read_integer(sqlite3 *db, const char *sql, const char *column, int64_t *ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    int status = database_query(db, sql, NULL, &rows, err);
    *ret = json_integer(json_item(rows, 0), column, 0);
    return status;
}

static int read_version(sqlite3 *db, int64_t *ret, struct err *err)
{
    return read_integer(db, "PRAGMA user_version", "user_version", ret, err);
}

int schema_migrate(sqlite3 *db, const char *const *steps, int count, struct err *err)
{
    int64_t version;
    int status = read_version(db, &version, err);
    if (status < 0 || version == count)
        return status;
    if (version < 0 || version > count)
        return err_set(err, ERR_UNSUPPORTED,
                       "a newer moed wrote it (format %" PRId64
                       ", and this one knows up to %d); upgrade, or use another home",
                       version, count);

    AUTO_BUF struct buf script = { 0 };
    buf_format(&script, "BEGIN;");
    for (; version < count; version++)
        buf_format(&script, "%s;", steps[version]);
    buf_format(&script, "PRAGMA user_version = %d; COMMIT", count);
    status = database_run(db, script.at, err);
    if (status < 0)
        database_roll_back(db);
    return status;
}

int schema_upgrade(sqlite3 *db, struct err *err)
{
    if (sqlite3_create_function(db, "id_of", 1, SQLITE_UTF8, NULL, id_of, NULL, NULL) != SQLITE_OK ||
        sqlite3_create_function(db, "without_remote", 2, SQLITE_UTF8, NULL, without_remote, NULL, NULL) != SQLITE_OK)
        return database_fault(db, err);
    return schema_migrate(db, STEPS, COUNT(STEPS), err);
}

int schema_generation(sqlite3 *db, int64_t *ret, struct err *err)
{
    int64_t version;
    int status = read_version(db, &version, err);
    *ret = 0;
    if (status < 0 || version < FIRST_WITH_GENERATION)
        return status;
    return read_integer(db, "SELECT generation FROM state", "generation", ret, err);
}
