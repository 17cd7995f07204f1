#include "store/rows.h"

static const struct {
    const char *keys, *manifest;
} SQL[MANIFEST_KINDS] = {
    [MANIFEST_MODEL] = { "SELECT id AS key FROM models",
                         "SELECT id, rowid AS position, created, summary, revision, path FROM models WHERE id = ?" },
    [MANIFEST_NAME] = { "SELECT key FROM names UNION SELECT key FROM settings",
                        "SELECT coalesce(names.key, settings.key) AS key, names.rowid AS position, name, model, map"
                        "    FROM (SELECT 1) LEFT JOIN names ON names.key = ?1 LEFT JOIN settings ON settings.key = ?1"
                        "    WHERE coalesce(names.key, settings.key) IS NOT NULL" },
};

int rows_export(sqlite3 *db, enum manifest_kind kind, const char *key, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    int status = database_query(db, SQL[kind].manifest, WITH(key), &rows, err);
    struct json_object *manifest = json_item(rows, 0), *files = NULL;
    if (manifest && kind == MANIFEST_MODEL) {
        status = database_query(db, "SELECT name, size_bytes, digest FROM files WHERE model = ? ORDER BY name",
                                WITH(key), &files, err);
        json_set(manifest, "files", files);
    }
    if (status == 0)
        *ret = json_object_get(manifest);
    return status;
}

int rows_export_all(sqlite3 *db, enum manifest_kind kind, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *keys = NULL;
    AUTO(json_object) *manifests = json_object_new_object();
    int status = database_query(db, SQL[kind].keys, NULL, &keys, err);
    for (size_t i = 0; status == 0 && i < json_length(keys); i++) {
        const char *key = json_text(json_item(keys, i), "key", "");
        struct json_object *manifest = NULL;
        status = rows_export(db, kind, key, &manifest, err);
        if (manifest)
            json_set(manifests, manifest_hash(key).hex, manifest);
    }
    if (status == 0)
        *ret = TAKE(manifests);
    return status;
}

int rows_add_files(sqlite3 *db, const char *id, struct json_object *files, struct err *err)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < json_length(files); i++) {
        struct json_object *file = json_item(files, i);
        status = database_query(
            db, "INSERT OR REPLACE INTO files (model, name, size_bytes, digest) VALUES (?, ?, ?, ?)",
            WITH(id, database_value(file, "name"), database_value(file, "size_bytes"), database_value(file, "digest")),
            NULL, err);
    }
    return status;
}

static int import_model(sqlite3 *db, struct json_object *model, struct err *err)
{
    const char *id = database_value(model, "id");
    return database_query(db, "INSERT INTO models (id, created, summary, revision, path) VALUES (?, ?, ?, ?, ?)",
                          WITH(id, database_value(model, "created"), database_value(model, "summary"),
                               database_value(model, "revision"), database_value(model, "path")),
                          NULL, err)
               ?: rows_add_files(db, id, json_get(model, "files"), err);
}

static int import_name(sqlite3 *db, struct json_object *name, struct err *err)
{
    const char *key = database_value(name, "key");
    return database_query(db, "INSERT INTO names (key, name, model) SELECT ?, ?, id FROM models WHERE id = ?",
                          WITH(key, database_value(name, "name"), database_value(name, "model")), NULL, err)
               ?: database_query(db, "INSERT INTO settings (key, map) SELECT ?1, ?2 WHERE ?2 IS NOT NULL",
                                 WITH(key, database_value(name, "map")), NULL, err);
}

static int by_position(const void *left, const void *right)
{
    int64_t a = json_integer(*(struct json_object *const *)left, "position", 0);
    int64_t b = json_integer(*(struct json_object *const *)right, "position", 0);
    return (a > b) - (a < b);
}

static struct json_object *oldest_first(struct json_object *manifests)
{
    struct json_object *list = json_object_new_array();
    json_object_object_foreach (manifests, hash, manifest) {
        (void)hash;
        json_object_array_add(list, json_object_get(manifest));
    }
    json_object_array_sort(list, by_position);
    return list;
}

int rows_import_all(sqlite3 *db, struct json_object *const manifests[MANIFEST_KINDS], struct err *err)
{
    int status = database_run(
        db, "DELETE FROM settings; DELETE FROM names; DELETE FROM files; DELETE FROM models; DELETE FROM garbage", err);
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        AUTO(json_object) *list = oldest_first(manifests[kind]);
        for (size_t i = 0; status == 0 && i < json_length(list); i++)
            status = (kind == MANIFEST_MODEL ? import_model : import_name)(db, json_item(list, i), err);
    }
    return status;
}
