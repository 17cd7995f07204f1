#include "store/registry.h"

#include "proto/util/mem.h"
#include "store/recovery.h"
#include "store/remote_settings.h"
#include "store/rows.h"
#include "store/transaction.h"

#include <fcntl.h>

struct registry {
    struct manifests *manifests;
    sqlite3 *db; /* NULL after a rebuild that failed */
};

int registry_open(const char *home, struct registry **ret, struct err *err)
{
    AUTO(registry) *registry = xcalloc(1, sizeof *registry);
    registry->manifests = manifests_open(home);
    if (recovery_open(registry->manifests, &registry->db, err) < 0)
        return -1;
    *ret = TAKE(registry);
    return 0;
}

void registry_close(struct registry *registry)
{
    if (!registry)
        return;
    recovery_close(registry->manifests, registry->db);
    manifests_close(registry->manifests);
    free(registry);
}

void registry_flush(const struct registry *registry)
{
    /* SQLite holds no lock on this file, so closing it here takes none away. */
    AUTO_FREE char *path = xformat("%s/registry.db-wal", manifests_home(registry->manifests));
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        fdatasync(fd);
}

static int reopen(struct registry *registry, struct err *err)
{
    sqlite3_close(TAKE(registry->db));
    return recovery_open(registry->manifests, &registry->db, err);
}

/* This and change() try once more if they find the database damaged, after it has been rebuilt. */
static int query(struct registry *registry, const char *sql, const char **values, struct json_object **ret,
                 struct err *err)
{
    int status = registry->db ? database_query(registry->db, sql, values, ret, err) : DATABASE_DAMAGED;
    if (status == DATABASE_DAMAGED)
        status = reopen(registry, err) ?: database_query(registry->db, sql, values, ret, err);
    return status < 0 ? err_wrap(err, "the registry") : 0;
}

static int change(struct registry *registry, change_fn *apply, const void *argument, struct err *err)
{
    int status =
        registry->db ? transaction_run(registry->manifests, registry->db, apply, argument, err) : DATABASE_DAMAGED;
    if (status == DATABASE_DAMAGED)
        status = reopen(registry, err) ?: transaction_run(registry->manifests, registry->db, apply, argument, err);
    return status < 0 ? err_wrap(err, "the registry") : 0;
}

/* Gives the first row, or NULL. */
static int query_row(struct registry *registry, const char *sql, const char **values, struct json_object **ret,
                     struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, sql, values, &rows, err) < 0)
        return -1;
    *ret = json_object_get(json_item(rows, 0));
    return 0;
}

/* The map that a column holds as text; empty if the row is NULL or has none. */
static struct json_object *parse_map(struct json_object *row, const char *column)
{
    AUTO(json_object) *map = json_get(row, column) ? json_tokener_parse(json_text(row, column, "")) : NULL;
    return json_is_object(map) ? TAKE(map) : json_object_new_object();
}

int registry_last_rebuild(struct registry *registry, struct json_object **ret, struct err *err)
{
    return query_row(registry, "SELECT rebuilt AS time, rebuilt_because AS cause FROM state WHERE rebuilt IS NOT NULL",
                     NULL, ret, err);
}

/* Gives rows of `models` the members of their summaries in place of the text. */
static int query_models(struct registry *registry, const char *sql, const char *value, struct json_object **ret,
                        struct err *err)
{
    if (query(registry, sql, WITH(value), ret, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(*ret); i++) {
        struct json_object *model = json_item(*ret, i);
        AUTO(json_object) *summary = parse_map(model, "summary");
        json_object_object_del(model, "summary");
        json_object_object_del(summary, "repository"); /* only registry_repository() gives these two */
        json_object_object_del(summary, "import");
        json_share_all(model, summary);
    }
    return 0;
}

int registry_add_names(struct registry *registry, struct json_object *model, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry,
              "SELECT name, map FROM names LEFT JOIN settings USING (key) WHERE model = ? ORDER BY name COLLATE NOCASE",
              WITH(json_text(model, "id", "")), &rows, err) < 0)
        return -1;
    struct json_object *names = json_add_array(model, "names");
    AUTO(json_object) *remotes = json_object_new_object();
    for (size_t i = 0; i < json_length(rows); i++) {
        const char *name = json_text(json_item(rows, i), "name", "");
        AUTO(json_object) *settings = parse_map(json_item(rows, i), "map");
        json_object_array_add(names, json_object_new_string(name));
        if (json_get(settings, "remote"))
            json_set_text(remotes, name, json_text(settings, "remote", ""));
    }
    if (json_object_object_length(remotes) > 0)
        json_set(model, "remotes", TAKE(remotes));
    return 0;
}

int registry_repository(struct registry *registry, const char *id, char **ret, struct json_object **ret_import,
                        struct err *err)
{
    AUTO(json_object) *row = NULL;
    if (query_row(registry,
                  "SELECT summary, (SELECT substr(name, 7) FROM names WHERE model = ?1 AND name LIKE 'hf.co/%'"
                  "    ORDER BY rowid LIMIT 1) AS name FROM models WHERE id = ?1",
                  WITH(id), &row, err) < 0)
        return -1;
    AUTO(json_object) *summary = parse_map(row, "summary");
    const char *name = json_text(summary, "repository", json_text(row, "name", NULL));
    *ret = name ? xstrndup(name, strcspn(name, strstr(name, "://") ? "" : ":@")) : NULL;
    *ret_import = json_object_get(json_get(summary, "import"));
    return 0;
}

int registry_count_names(struct registry *registry, const char *id, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT 1 FROM names WHERE model = ? LIMIT 2", WITH(id), &rows, err) < 0)
        return -1;
    return (int)json_length(rows);
}

int registry_models(struct registry *registry, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *models = NULL;
    if (query_models(registry, "SELECT * FROM models ORDER BY created DESC, rowid DESC", NULL, &models, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(models); i++)
        if (registry_add_names(registry, json_item(models, i), err) < 0)
            return -1;
    *ret = TAKE(models);
    return 0;
}

int registry_models_by_prefix(struct registry *registry, const char *prefix, struct json_object **ret, struct err *err)
{
    /* 'g' follows every hexadecimal digit. */
    return query_models(registry, "SELECT * FROM models WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", prefix, ret, err);
}

int registry_model(struct registry *registry, const char *id, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *models = NULL;
    if (query_models(registry, "SELECT * FROM models WHERE id = ?", id, &models, err) < 0)
        return -1;
    *ret = json_object_get(json_item(models, 0));
    return 0;
}

int registry_name(struct registry *registry, const char *key, struct json_object **ret, struct err *err)
{
    return query_row(registry, "SELECT name, model AS id FROM names WHERE key = ?", WITH(key), ret, err);
}

int registry_came_first(struct registry *registry, const char *key, const char *other, struct err *err)
{
    AUTO(json_object) *row = NULL;
    if (query_row(registry, "SELECT key = ?1 AS first FROM names WHERE key IN (?1, ?2) ORDER BY rowid LIMIT 1",
                  WITH(key, other), &row, err) < 0)
        return -1;
    return json_integer(row, "first", 0) != 0;
}

int registry_variants(struct registry *registry, const char *key, char **ret, struct err *err)
{
    AUTO(json_object) *row = NULL;
    if (query_row(registry,
                  "SELECT group_concat(name, ' or ') AS names FROM (SELECT name FROM names"
                  "    WHERE key >= ?1 AND key < ?1 || '[' AND substr(key, length(?1) + 1, 1) IN ('', ':', '@')"
                  "    ORDER BY key LIMIT 4)",
                  WITH(key), &row, err) < 0)
        return -1;
    *ret = xstrdup(json_text(row, "names", ""));
    return 0;
}

int registry_files(struct registry *registry, const char *id, struct json_object **ret, struct err *err)
{
    return query(registry, "SELECT name, size_bytes, digest FROM files WHERE model = ? ORDER BY name", WITH(id), ret,
                 err);
}

/* Gives {key: value} from rows that have those two columns. */
static int query_map(struct registry *registry, const char *sql, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, sql, NULL, &rows, err) < 0)
        return -1;
    *ret = json_object_new_object();
    for (size_t i = 0; i < json_length(rows); i++) {
        struct json_object *row = json_item(rows, i);
        json_set(*ret, json_text(row, "key", ""), json_object_get(json_get(row, "value")));
    }
    return 0;
}

int registry_blobs(struct registry *registry, struct json_object **ret, struct err *err)
{
    return query_map(registry, "SELECT digest AS key, size_bytes AS value FROM files", ret, err);
}

int registry_blob_size(struct registry *registry, const char *digest, int64_t *ret, struct err *err)
{
    AUTO(json_object) *row = NULL;
    if (query_row(registry, "SELECT size_bytes FROM files WHERE digest = ? LIMIT 1", WITH(digest), &row, err) < 0)
        return -1;
    *ret = json_integer(row, "size_bytes", -1);
    return 0;
}

int registry_blob_users(struct registry *registry, const char *digest, struct json_object **ret, struct err *err)
{
    return query(registry,
                 "SELECT files.model AS id, coalesce((SELECT names.name FROM names WHERE names.model = files.model"
                 "    ORDER BY names.rowid LIMIT 1), files.model) AS model, files.name AS file"
                 "    FROM files WHERE digest = ?",
                 WITH(digest), ret, err);
}

int registry_garbage(struct registry *registry, struct json_object **ret, struct err *err)
{
    return query(registry, "SELECT digest FROM garbage", NULL, ret, err);
}

static int clear_garbage(struct transaction *transaction, const void *digests, struct err *err)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < json_length(digests); i++)
        status = database_query(transaction->db, "DELETE FROM garbage WHERE digest = ?",
                                WITH(json_str(json_item(digests, i)).at), NULL, err);
    return status;
}

int registry_clear_garbage(struct registry *registry, struct json_object *digests, struct err *err)
{
    return json_length(digests) ? change(registry, clear_garbage, digests, err) : 0;
}

int registry_ids(struct registry *registry, struct json_object **ret, struct err *err)
{
    return query_map(
        registry,
        "SELECT id AS key, coalesce(min(name), id) AS value FROM models LEFT JOIN names ON model = id GROUP BY id", ret,
        err);
}

static int write_settings(struct transaction *transaction, const char *key, struct json_object *settings,
                          struct err *err)
{
    transaction_touch(transaction, MANIFEST_NAME, key);
    if (json_object_object_length(settings) == 0)
        return database_query(transaction->db, "DELETE FROM settings WHERE key = ?", WITH(key), NULL, err);
    return database_query(transaction->db, "INSERT OR REPLACE INTO settings (key, map) VALUES (?, ?)",
                          WITH(key, json_object_to_json_string_ext(settings, JSON_C_TO_STRING_PLAIN)), NULL, err);
}

static int put_model(struct transaction *transaction, const struct registration *new, struct err *err)
{
    const char *summary = json_object_to_json_string_ext(new->summary, JSON_C_TO_STRING_PLAIN);
    transaction_touch(transaction, MANIFEST_MODEL, new->id);
    int status;
    if ((status = database_query(
             transaction->db,
             "INSERT INTO models (id, created, summary, revision, path) VALUES (?1, strftime('%s'), ?2, ?3, ?4)"
             "ON CONFLICT (id) DO UPDATE SET summary = ?2, revision = ?3, path = ?4",
             WITH(new->id, summary, new->revision, new->path), NULL, err)) < 0 ||
        (status = rows_add_files(transaction->db, new->id, new->files, err)) < 0)
        return status;
    return database_query(transaction->db,
                          "DELETE FROM garbage WHERE digest IN (SELECT digest FROM files WHERE model = ?)",
                          WITH(new->id), NULL, err);
}

static int drop_if_unnamed_and_weightless(struct transaction *transaction, const char *id, struct err *err)
{
    int status = database_query(transaction->db,
                                "DELETE FROM models WHERE id = ?1 AND coalesce(revision, path) IS NULL"
                                "    AND NOT EXISTS (SELECT * FROM names WHERE model = ?1)",
                                WITH(id), NULL, err);
    if (status == 0 && sqlite3_changes(transaction->db) > 0)
        transaction_touch(transaction, MANIFEST_MODEL, id);
    return status;
}

static int put(struct transaction *transaction, const void *argument, struct err *err)
{
    const struct registration *new = argument;
    AUTO(json_object) *before = NULL;
    int status = rows_export(transaction->db, MANIFEST_NAME, new->key, &before, err);
    if (status < 0 || (new->summary && (status = put_model(transaction, new, err)) < 0))
        return status;
    AUTO(json_object) *settings = NULL;
    if (json_get(before, "model") || !new->settings) {
        settings = parse_map(before, "map");
        remote_settings_replace(settings, new->settings);
    } else {
        settings = json_object_get(new->settings);
    }
    if ((status = database_query(transaction->db,
                                 "INSERT INTO names (key, name, model) VALUES (?1, ?2, ?3)"
                                 "ON CONFLICT (key) DO UPDATE SET name = ?2, model = ?3",
                                 WITH(new->key, new->name, new->id), NULL, err)) < 0 ||
        (status = write_settings(transaction, new->key, settings, err)) < 0)
        return status;
    return drop_if_unnamed_and_weightless(transaction, json_text(before, "model", ""), err);
}

int registry_put(struct registry *registry, const struct registration *registration, struct err *err)
{
    return change(registry, put, registration, err);
}

static int drop_name(struct transaction *transaction, const void *key, struct err *err)
{
    transaction_touch(transaction, MANIFEST_NAME, key);
    return database_query(transaction->db, "DELETE FROM names WHERE key = ?", WITH(key), NULL, err);
}

int registry_drop_name(struct registry *registry, const char *key, struct err *err)
{
    return change(registry, drop_name, key, err);
}

static int drop_model(struct transaction *transaction, const void *id, struct err *err)
{
    AUTO(json_object) *names = NULL;
    int status = database_query(transaction->db, "SELECT key FROM names WHERE model = ?", WITH(id), &names, err);
    transaction_touch(transaction, MANIFEST_MODEL, id);
    for (size_t i = 0; i < json_length(names); i++)
        transaction_touch(transaction, MANIFEST_NAME, json_text(json_item(names, i), "key", ""));
    if (status < 0 ||
        (status = database_query(transaction->db,
                                 "INSERT OR IGNORE INTO garbage SELECT digest FROM files AS own WHERE model = ?1"
                                 "    AND NOT EXISTS (SELECT * FROM files WHERE digest = own.digest AND model != ?1)",
                                 WITH(id), NULL, err)) < 0)
        return status;
    return database_query(transaction->db, "DELETE FROM models WHERE id = ?", WITH(id), NULL, err);
}

int registry_drop_model(struct registry *registry, const char *id, struct err *err)
{
    return change(registry, drop_model, id, err);
}

int registry_first_key(struct registry *registry, const char *id, char **ret, struct err *err)
{
    AUTO(json_object) *row = NULL;
    if (query_row(registry, "SELECT key FROM names WHERE model = ? ORDER BY rowid LIMIT 1", WITH(id), &row, err) < 0)
        return -1;
    *ret = row ? xstrdup(json_text(row, "key", "")) : NULL;
    return 0;
}

int registry_settings(struct registry *registry, const char *key, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *row = NULL;
    if (query_row(registry, "SELECT map FROM settings WHERE key = ?", WITH(key), &row, err) < 0)
        return -1;
    *ret = parse_map(row, "map");
    return 0;
}

int registry_all_settings(struct registry *registry, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (query(registry, "SELECT name, map FROM settings JOIN names USING (key)", NULL, &rows, err) < 0)
        return -1;
    *ret = json_object_new_object();
    for (size_t i = 0; i < json_length(rows); i++)
        json_set(*ret, json_text(json_item(rows, i), "name", ""), parse_map(json_item(rows, i), "map"));
    return 0;
}

struct keyed_settings {
    const char *key;
    struct json_object *settings;
};

static int put_settings(struct transaction *transaction, const void *argument, struct err *err)
{
    const struct keyed_settings *new = argument;
    return write_settings(transaction, new->key, new->settings, err);
}

int registry_put_settings(struct registry *registry, const char *key, struct json_object *settings, struct err *err)
{
    return change(registry, put_settings, &(struct keyed_settings){ key, settings }, err);
}
