#include "store/registry.h"

#include "base/mem.h"
#include "store/schema.h"

#include <fcntl.h>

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
};

struct registry {
    sqlite3 *db;
    char *log_path;
};

/* The values of a statement's parameters, as text or NULL. */
enum { MAX_VALUES = 4 };
#define WITH(...) ((const char *[MAX_VALUES]){ __VA_ARGS__ })

/* Null columns are left out. */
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

/* Runs one statement. `ret`, unless it is NULL, gets the rows. */
static int query(struct registry *registry, const char *sql, const char **values, struct json_object **ret,
                 struct err *err)
{
    AUTO(json_object) *rows = json_object_new_array();
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(registry->db, sql, -1, &statement, NULL);
    int count = values ? sqlite3_bind_parameter_count(statement) : 0;
    for (int i = 0; code == SQLITE_OK && i < MIN(count, MAX_VALUES); i++)
        code = sqlite3_bind_text(statement, i + 1, values[i], -1, SQLITE_STATIC);
    if (code == SQLITE_OK)
        while ((code = sqlite3_step(statement)) == SQLITE_ROW)
            json_object_array_add(rows, read_row(statement));
    sqlite3_finalize(statement);
    if (code != SQLITE_DONE && schema_fault(registry->db, err) < 0)
        return err_wrap(err, "the registry");
    if (ret)
        *ret = TAKE(rows);
    return 0;
}

int registry_open(const char *path, struct registry **ret, struct err *err)
{
    static const char MODES[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON";
    AUTO(registry) *registry = xcalloc(1, sizeof *registry);
    registry->log_path = xformat("%s-wal", path);
    bool open = sqlite3_open(path, &registry->db) == SQLITE_OK &&
                sqlite3_exec(registry->db, MODES, NULL, NULL, NULL) == SQLITE_OK;
    if ((open ? schema_migrate(registry->db, STEPS, COUNT(STEPS), err) : schema_fault(registry->db, err)) < 0)
        return err_wrap(err, "cannot use %s", path);
    *ret = TAKE(registry);
    return 0;
}

void registry_close(struct registry *registry)
{
    if (!registry)
        return;
    sqlite3_close(registry->db);
    free(registry->log_path);
    free(registry);
}

void registry_flush(const struct registry *registry)
{
    /* SQLite holds no lock on this file, so closing it here takes none away. */
    AUTO_CLOSE int fd = open(registry->log_path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        fdatasync(fd);
}

/* Gives a row of `models` its names, and the members of its summary in place of the text. */
static int expand_model(struct registry *registry, struct json_object *model, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT name FROM names WHERE model = ? ORDER BY name COLLATE NOCASE",
              WITH(json_text(model, "id", "")), &rows, err) < 0)
        return -1;
    struct json_object *names = json_object_new_array();
    for (size_t i = 0; i < json_length(rows); i++)
        json_object_array_add(names, json_object_get(json_get(json_item(rows, i), "name")));
    json_set(model, "names", names);

    AUTO(json_object) *summary = json_tokener_parse(json_text(model, "summary", ""));
    json_object_object_del(model, "summary");
    if (json_object_is_type(summary, json_type_object)) {
        json_object_object_foreach (summary, key, value)
            json_set(model, key, json_object_get(value));
    }
    return 0;
}

int registry_models(struct registry *registry, const char *prefix, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *models = NULL;
    if (query(registry, "SELECT * FROM models WHERE substr(id, 1, length(?1)) = ?1 ORDER BY created DESC, rowid DESC",
              WITH(prefix), &models, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(models); i++)
        if (expand_model(registry, json_item(models, i), err) < 0)
            return -1;
    *ret = TAKE(models);
    return 0;
}

int registry_model(struct registry *registry, const char *id, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *models = NULL;
    if (query(registry, "SELECT * FROM models WHERE id = ?", WITH(id), &models, err) < 0 ||
        (json_length(models) && expand_model(registry, json_item(models, 0), err) < 0))
        return -1;
    *ret = json_object_get(json_item(models, 0));
    return 0;
}

int registry_name(struct registry *registry, const char *key, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT name, model AS id FROM names WHERE key = ?", WITH(key), &rows, err) < 0)
        return -1;
    *ret = json_object_get(json_item(rows, 0));
    return 0;
}

int registry_variants(struct registry *registry, const char *key, char **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry,
              "SELECT group_concat(name, ' or ') AS names FROM (SELECT name FROM names"
              "    WHERE substr(key, 1, length(?1) + 1) COLLATE NOCASE IN (?1, ?1 || ':', ?1 || '@')"
              "    ORDER BY key LIMIT 4)",
              WITH(key), &rows, err) < 0)
        return -1;
    *ret = xstrdup(json_text(json_item(rows, 0), "names", ""));
    return 0;
}

int registry_files(struct registry *registry, const char *id, struct json_object **ret, struct err *err)
{
    return query(registry, "SELECT name, size_bytes, digest FROM files WHERE model = ? ORDER BY name", WITH(id), ret,
                 err);
}

int registry_blobs(struct registry *registry, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT digest, size_bytes FROM files", NULL, &rows, err) < 0)
        return -1;
    *ret = json_object_new_object();
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *row = json_item(rows, i);
        json_set_integer(*ret, json_text(row, "digest", ""), json_integer(row, "size_bytes", 0));
    }
    return 0;
}

int registry_ids(struct registry *registry, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry,
              "SELECT id, coalesce(min(name), id) AS name FROM models LEFT JOIN names ON model = id GROUP BY id", NULL,
              &rows, err) < 0)
        return -1;
    *ret = json_object_new_object();
    for (size_t i = 0; i < json_length(rows); i++)
        json_set_text(*ret, json_text(json_item(rows, i), "id", ""), json_text(json_item(rows, i), "name", ""));
    return 0;
}

static int put_model(struct registry *registry, const struct registration *new, struct err *err)
{
    const char *summary = json_object_to_json_string_ext(new->summary, JSON_C_TO_STRING_PLAIN);
    if (query(registry,
              "INSERT INTO models (id, created, summary, revision, path) VALUES (?1, strftime('%s'), ?2, ?3, ?4)"
              "ON CONFLICT (id) DO UPDATE SET summary = ?2, revision = ?3",
              WITH(new->id, summary, new->revision, new->path), NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(new->files); i++) {
        struct json_object *file = json_item(new->files, i);
        const char *size = json_object_get_string(json_get(file, "size_bytes"));
        if (query(registry, "INSERT OR REPLACE INTO files (model, name, size_bytes, digest) VALUES (?, ?, ?, ?)",
                  WITH(new->id, json_text(file, "name", NULL), size, json_text(file, "digest", NULL)), NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int inherit_settings(struct registry *registry, const struct registration *new, struct err *err)
{
    return query(registry,
                 "INSERT INTO settings (key, map) SELECT ?1, map FROM settings"
                 "    WHERE key = ?2 AND NOT EXISTS (SELECT * FROM names WHERE key = ?1)",
                 WITH(new->key, new->settings_from), NULL, err);
}

int registry_put(struct registry *registry, const struct registration *registration, struct err *err)
{
    if (query(registry, "BEGIN", NULL, NULL, err) < 0 ||
        (registration->summary && put_model(registry, registration, err) < 0) ||
        inherit_settings(registry, registration, err) < 0 ||
        query(registry,
              "INSERT INTO names (key, name, model) VALUES (?1, ?2, ?3)"
              "ON CONFLICT (key) DO UPDATE SET name = ?2, model = ?3",
              WITH(registration->key, registration->name, registration->id), NULL, err) < 0 ||
        query(registry, "COMMIT", NULL, NULL, err) < 0) {
        sqlite3_exec(registry->db, "ROLLBACK", NULL, NULL, NULL);
        return -1;
    }
    return 0;
}

int registry_drop_name(struct registry *registry, const char *key, struct err *err)
{
    return query(registry, "DELETE FROM names WHERE key = ?", WITH(key), NULL, err);
}

int registry_drop_model(struct registry *registry, const char *id, struct err *err)
{
    return query(registry, "DELETE FROM models WHERE id = ?", WITH(id), NULL, err);
}

int registry_first_key(struct registry *registry, const char *id, char **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT key FROM names WHERE model = ? ORDER BY rowid LIMIT 1", WITH(id), &rows, err) < 0)
        return -1;
    *ret = json_length(rows) ? xstrdup(json_text(json_item(rows, 0), "key", "")) : NULL;
    return 0;
}

int registry_settings(struct registry *registry, const char *key, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT map FROM settings WHERE key = ?", WITH(key), &rows, err) < 0)
        return -1;
    AUTO(json_object) *map = json_tokener_parse(json_text(json_item(rows, 0), "map", "{}"));
    *ret = json_object_is_type(map, json_type_object) ? TAKE(map) : json_object_new_object();
    return 0;
}

int registry_put_settings(struct registry *registry, const char *key, struct json_object *settings, struct err *err)
{
    if (json_object_object_length(settings) == 0)
        return query(registry, "DELETE FROM settings WHERE key = ?", WITH(key), NULL, err);
    return query(registry, "INSERT OR REPLACE INTO settings (key, map) VALUES (?, ?)",
                 WITH(key, json_object_to_json_string_ext(settings, JSON_C_TO_STRING_PLAIN)), NULL, err);
}
