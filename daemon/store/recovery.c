#include "store/recovery.h"

#include "base/file.h"
#include "base/log.h"
#include "proto/util/mem.h"
#include "store/rows.h"
#include "store/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#define MISSING "is missing"
#define STALE "lacks the latest changes, as when its -wal file is lost"

enum { PAGE_BYTES = 4096, MAX_NOTE_BYTES = 4096 };

struct recovery {
    const char *home;
    struct manifests *files;
    char *path;
    sqlite3 *db;
    int64_t generation, manifests_generation;
    struct json_object *rows[MANIFEST_KINDS], *manifests[MANIFEST_KINDS]; /* each {hash: manifest} */
    char *cause;   /* why the database has to be rebuilt, to follow "registry.db"; NULL if it is sound */
    bool salvaged; /* all rows could be read from the corrupt database */
};

static void recovery_done(struct recovery *recovery)
{
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        json_object_put(recovery->rows[kind]);
        json_object_put(recovery->manifests[kind]);
    }
    sqlite3_close(recovery->db);
    free(recovery->path);
    free(recovery->cause);
}

#define AUTO_RECOVERY __attribute__((cleanup(recovery_done)))

static bool home_has(const char *home, const char *name)
{
    AUTO_FREE char *path = xformat("%s/%s", home, name);
    return access(path, F_OK) == 0;
}

/* Returns how registry.db has been lost, in ways that SQLite takes for a new database. Returns NULL if it has not, or
 * if the home is new. Until its first checkpoint a database is one page, and all its tables are in the -wal file. */
static const char *loss_of(const char *home, const char *path)
{
    AUTO_FREE char *log = xformat("%s-wal", path);
    struct stat status, log_status;
    if (!home_has(home, "blobs"))
        return NULL;
    if (stat(path, &status) < 0)
        return errno == ENOENT ? MISSING : NULL;
    if (status.st_size == 0)
        return "is empty";
    bool has_log = stat(log, &log_status) == 0 && log_status.st_size > 0;
    return status.st_size == PAGE_BYTES && !has_log ? "has no tables, as when its -wal file is lost" : NULL;
}

static int export_rows(struct recovery *recovery, struct err *err)
{
    int status = 0;
    for (enum manifest_kind kind = 0; status == 0 && kind < MANIFEST_KINDS; kind++) {
        json_object_put(TAKE(recovery->rows[kind]));
        status = rows_export_all(recovery->db, kind, &recovery->rows[kind], err);
    }
    return status ?: schema_generation(recovery->db, &recovery->generation, err);
}

static int read_manifests(struct recovery *recovery, struct err *err)
{
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++)
        if (manifests_read(recovery->files, kind, &recovery->manifests[kind], err) < 0)
            return -1;
    return 0;
}

static int open_database(struct recovery *recovery, struct err *err)
{
    static const char MODES[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON";
    if (sqlite3_open(recovery->path, &recovery->db) != SQLITE_OK)
        return database_fault(recovery->db, err);
    sqlite3 *db = recovery->db;
    return database_run(db, MODES, err) ?: database_check(db, err) ?: schema_upgrade(db, err) ?: export_rows(recovery, err);
}

static int move_aside(const struct recovery *recovery, struct err *err)
{
    static const char *const SUFFIXES[] = { "-shm", "-wal", "" };
    for (size_t i = 0; i < COUNT(SUFFIXES); i++) {
        AUTO_FREE char *from = xformat("%s%s", recovery->path, SUFFIXES[i]);
        AUTO_FREE char *to = xformat("%s.damaged%s", recovery->path, SUFFIXES[i]);
        unlink(to);
        if (rename(from, to) < 0 && errno != ENOENT)
            return err_errno(err, errno, "cannot move it to %s", to);
    }
    return 0;
}

/* A home from before manifests has only what its corrupt database can still be made to give. */
static void salvage(struct recovery *recovery)
{
    struct err ignored;
    recovery->salvaged = true;
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        struct json_object *rows = NULL;
        if (json_object_object_length(recovery->manifests[kind]) > 0)
            continue;
        if (rows_export_all(recovery->db, kind, &rows, &ignored) < 0) {
            recovery->salvaged = false;
            continue;
        }
        json_object_object_foreach (rows, hash, row) {
            if (kind == MANIFEST_NAME || (json_get(row, "created") && json_get(row, "summary")))
                if (manifest_stage(recovery->files, kind, hash, row, &ignored) == 0 &&
                    manifest_publish(recovery->files, kind, hash, &ignored) == 0)
                    json_set(recovery->manifests[kind], hash, json_object_get(row));
        }
        json_object_put(rows);
    }
}

static int replace_database(struct recovery *recovery, struct err *err)
{
    free(recovery->cause);
    recovery->cause = xformat("is corrupt (%s)", err->msg);
    if (recovery->manifests_generation < 0)
        salvage(recovery);
    sqlite3_close(TAKE(recovery->db));
    return move_aside(recovery, err) ?: open_database(recovery, err);
}

static bool has_key(struct json_object *object, const char *key)
{
    return json_object_object_get_ex(object, key, NULL);
}

/* Covers the generation and each row that is not null, in any order. */
static struct digest checksum_of(struct json_object *const rows[MANIFEST_KINDS], int64_t generation)
{
    uint64_t sum = 0;
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        json_object_object_foreach (rows[kind], hash, row) {
            (void)hash;
            struct digest digest = digest_sha256(str_of(json_object_to_json_string_ext(row, JSON_C_TO_STRING_PLAIN)));
            sum += row ? strtoull(digest.hex + DIGEST_SHA256 - 2 * sizeof sum, NULL, 16) : 0;
        }
    }
    AUTO_FREE char *text = xformat("%" PRId64 " %" PRIu64, generation, sum);
    return digest_sha256(str_of(text));
}

/* Whether the manifests are exactly what the database held at its present generation, while its rows no longer are. A
 * manifest that is merely out of date cannot pass for that. */
static bool rows_are_altered(const struct recovery *recovery)
{
    return !manifests_checksum_is(recovery->files, checksum_of(recovery->rows, recovery->generation)) &&
           manifests_checksum_is(recovery->files, checksum_of(recovery->manifests, recovery->generation));
}

static struct digest model_hash(struct json_object *name)
{
    return manifest_hash(json_text(name, "model", ""));
}

static bool lacks_model(const struct recovery *recovery, struct json_object *name)
{
    return json_get(name, "model") && !json_get(recovery->rows[MANIFEST_MODEL], model_hash(name).hex);
}

/* Corrects the rows by the intact manifests, except that a name is never moved to a model that is unknown. */
static void merge_manifests(struct recovery *recovery)
{
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        json_object_object_foreach (recovery->manifests[kind], hash, manifest) {
            if (manifest &&
                !(lacks_model(recovery, manifest) && json_get(json_get(recovery->rows[kind], hash), "model")))
                json_set(recovery->rows[kind], hash, json_object_get(manifest));
        }
    }
}

/* Drops the rows that have no manifest, since they were removed later. A model stays while a name refers to it. */
static void drop_removed_rows(struct recovery *recovery)
{
    AUTO(json_object) *named = json_object_new_object();
    json_object_object_foreach (recovery->rows[MANIFEST_NAME], key, name) {
        if (has_key(recovery->manifests[MANIFEST_NAME], key))
            json_set(named, model_hash(name).hex, NULL);
        else
            json_object_object_del(recovery->rows[MANIFEST_NAME], key);
    }
    json_object_object_foreach (recovery->rows[MANIFEST_MODEL], hash, model) {
        if (!has_key(recovery->manifests[MANIFEST_MODEL], hash) && !has_key(named, hash))
            json_object_object_del(recovery->rows[MANIFEST_MODEL], hash);
    }
}

/* A remote name's own model has no weights, and an id that is made from the name, so nothing of it is lost. */
static void add_placeholders(struct recovery *recovery)
{
    json_object_object_foreach (recovery->rows[MANIFEST_NAME], hash, name) {
        (void)hash;
        const char *id = json_text(name, "model", "");
        bool is_remote = ends_with(id, digest_sha256(str_of(json_text(name, "key", ""))).hex);
        bool has_manifest = json_get(recovery->manifests[MANIFEST_MODEL], model_hash(name).hex);
        if (is_remote ? has_manifest : !lacks_model(recovery, name))
            continue;
        struct json_object *model = json_object_new_object();
        json_set_text(model, "id", id);
        json_set_integer(model, "created", time(NULL));
        json_set_text(model, "summary", is_remote ? SUMMARY_REMOTE : SUMMARY_LOST);
        json_set(recovery->rows[MANIFEST_MODEL], model_hash(name).hex, model);
    }
}

/* Sets `cause` if the database has to be rebuilt, and then gives `rows` what it is to hold. */
static void consult_manifests(struct recovery *recovery)
{
    bool ahead = recovery->manifests_generation > recovery->generation;
    bool altered = recovery->manifests_generation == recovery->generation && rows_are_altered(recovery);
    if (!recovery->cause && (ahead || altered))
        recovery->cause = xstrdup(ahead ? STALE : "differs from the manifests");
    if (!recovery->cause)
        return;
    merge_manifests(recovery);
    if (ahead || altered)
        drop_removed_rows(recovery);
    add_placeholders(recovery);
}

static char *note_path(const char *home)
{
    return xformat("%s/registry.lost", home);
}

/* Writes down the losses that no placeholder shows. If the registry and all manifests have been deleted, there is
 * nothing to restore them from, and the blobs that no model lists are reported instead. */
static void note_losses(const struct recovery *recovery)
{
    int unreadable[MANIFEST_KINDS] = { 0 }, total = 0;
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        json_object_object_foreach (recovery->manifests[kind], hash, manifest) {
            unreadable[kind] += !manifest && (kind == MANIFEST_NAME || !has_key(recovery->rows[kind], hash));
            total += kind == MANIFEST_NAME;
        }
    }
    AUTO_FREE char *text = NULL;
    if (recovery->manifests_generation < 0 && !recovery->salvaged && total == 0)
        text = xformat("the names and settings of all models, since there were no manifests\n");
    else if (unreadable[MANIFEST_MODEL] || unreadable[MANIFEST_NAME])
        text = xformat("%d models, and %d names with their settings, whose manifests are unreadable\n",
                       unreadable[MANIFEST_MODEL], unreadable[MANIFEST_NAME]);
    if (!text)
        return;
    log_warning("the rebuild has lost %.*s", (int)strlen(text) - 1, text);
    if (total == 0 && strcmp(recovery->cause, MISSING) == 0)
        return;
    AUTO_FREE char *path = note_path(recovery->home);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct err err;
    if (fd < 0 || file_write_at(fd, str_of(text), 0, &err) < 0)
        log_warning("cannot write %s, so `moe doctor` will not report that", path);
}

static int describe_losses(const struct recovery *recovery, struct buf *lost, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (database_query(recovery->db,
                       "SELECT count(*) AS count, substr(group_concat(name, ', '), 1, 400) AS names"
                       "    FROM names JOIN models ON id = model WHERE summary = ?",
                       WITH(SUMMARY_LOST), &rows, err) < 0)
        return -1;
    AUTO_FREE char *path = note_path(recovery->home);
    AUTO_BUF struct buf note = { 0 };
    if (file_read(path, MAX_NOTE_BYTES, &note, err) == 0)
        buf_format(lost, "a rebuild lost %.*s (delete %s once you have restored them)", (int)strcspn(note.at, "\n"),
                   note.at, path);
    if (json_integer(json_item(rows, 0), "count", 0) > 0)
        buf_format(lost,
                   "%sa rebuild lost the models of %s, which keep their settings and work again once pulled or "
                   "tagged again",
                   lost->size ? "; " : "", json_text(json_item(rows, 0), "names", ""));
    if (lost->size && home_has(recovery->home, "registry.db.damaged"))
        buf_format(lost, "; the old registry is kept as %s.damaged", recovery->path);
    return 0;
}

/* The new generation puts the database ahead, so a kill before the manifests have followed it does no harm. */
static int rebuild(struct recovery *recovery, struct err *err)
{
    sqlite3 *db = recovery->db;
    note_losses(recovery);
    AUTO_FREE char *generation = xformat("%" PRId64, MAX(recovery->generation, recovery->manifests_generation) + 1);
    if (database_run(db, "BEGIN", err) < 0 || rows_import_all(db, recovery->rows, err) < 0 ||
        database_query(db, "UPDATE state SET generation = ?, rebuilt = strftime('%s'), rebuilt_because = ?",
                       WITH(generation, recovery->cause), NULL, err) < 0 ||
        database_run(db, "COMMIT", err) < 0) {
        database_roll_back(db);
        return err_wrap(err, "it %s, and cannot be rebuilt", recovery->cause);
    }
    if (export_rows(recovery, err) < 0)
        return -1;
    log_warning("%s %s, so it was rebuilt from the manifests: %d models, and %d names or settings. `moe doctor` "
                "tells of any files that are left without a model",
                recovery->path, recovery->cause, json_object_object_length(recovery->rows[MANIFEST_MODEL]),
                json_object_object_length(recovery->rows[MANIFEST_NAME]));
    AUTO_BUF struct buf lost = { 0 };
    if (describe_losses(recovery, &lost, err) == 0 && lost.size)
        log_warning("%s", lost.at);
    return 0;
}

static int write_manifests(const struct recovery *recovery, struct err *err)
{
    struct manifests *files = recovery->files;
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        json_object_object_foreach (recovery->manifests[kind], old, manifest) {
            if (manifest && !has_key(recovery->rows[kind], old) && manifest_delete(files, kind, old, err) < 0)
                return -1;
        }
        json_object_object_foreach (recovery->rows[kind], hash, row) {
            if (!json_object_equal(row, json_get(recovery->manifests[kind], hash)) &&
                (manifest_stage(files, kind, hash, row, err) < 0 || manifest_publish(files, kind, hash, err) < 0))
                return -1;
        }
    }
    return manifests_set_generation(files, recovery->generation, err);
}

static int recover(struct recovery *recovery, struct err *err)
{
    const char *loss = loss_of(recovery->home, recovery->path);
    recovery->cause = loss ? xstrdup(loss) : NULL;
    if (read_manifests(recovery, err) < 0)
        return -1;
    int status = open_database(recovery, err);
    if (status == DATABASE_DAMAGED)
        status = replace_database(recovery, err);
    if (status < 0)
        return -1;
    consult_manifests(recovery);
    if (recovery->cause && rebuild(recovery, err) < 0)
        return -1;
    /* A daemon has to start on a full disk, since only it can remove a model. The next change tries again. */
    if (write_manifests(recovery, err) < 0)
        log_warning("the manifests are out of date: %s", err->msg);
    manifests_save_checksum(recovery->files, checksum_of(recovery->rows, recovery->generation));
    return 0;
}

int recovery_open(struct manifests *manifests, sqlite3 **ret, struct err *err)
{
    const char *home = manifests_home(manifests);
    AUTO_RECOVERY struct recovery recovery = { .home = home,
                                               .files = manifests,
                                               .path = xformat("%s/registry.db", home),
                                               .manifests_generation = manifests_generation(home) };
    if (recover(&recovery, err) < 0)
        return err_wrap(err, "cannot use %s", recovery.path);
    *ret = TAKE(recovery.db);
    return 0;
}

void recovery_close(struct manifests *manifests, sqlite3 *db)
{
    AUTO_RECOVERY struct recovery recovery = { .db = db };
    struct err ignored;
    if (db && export_rows(&recovery, &ignored) == 0)
        manifests_save_checksum(manifests, checksum_of(recovery.rows, recovery.generation));
}

int recovery_write_manifests(struct manifests *manifests, sqlite3 *db, struct err *err)
{
    AUTO_RECOVERY struct recovery recovery = { .files = manifests, .db = db };
    int status = export_rows(&recovery, err) ?: read_manifests(&recovery, err) ?: write_manifests(&recovery, err);
    recovery.db = NULL;
    return status;
}

/* Where there is no write-ahead log, `immutable` keeps SQLite from making one. */
static char *read_only_uri(const char *home, const char *path)
{
    struct buf uri = { 0 };
    buf_format(&uri, "file://");
    for (const char *at = path; *at; at++)
        buf_format(&uri, strchr("%?#", *at) ? "%%%02x" : "%c", *at);
    buf_format(&uri, "?%s", home_has(home, "registry.db-wal") ? "mode=ro" : "immutable=1");
    return uri.at;
}

int recovery_check(const char *home, struct buf *lost, struct err *err)
{
    /* The manifests' number is read first, since a running daemon raises it after the database's. */
    AUTO_RECOVERY struct recovery recovery = { .home = home,
                                               .path = xformat("%s/registry.db", home),
                                               .manifests_generation = manifests_generation(home) };
    const char *loss = loss_of(home, recovery.path);
    if (loss)
        return err_set(err, ERR_IO, "%s %s", recovery.path, loss);
    AUTO_FREE char *real = realpath(recovery.path, NULL);
    if (!real)
        return 0;
    AUTO_FREE char *uri = read_only_uri(home, real);
    int status = sqlite3_open_v2(uri, &recovery.db, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL) != SQLITE_OK
                     ? database_fault(recovery.db, err)
                     : database_check(recovery.db, err) ?: schema_generation(recovery.db, &recovery.generation, err);
    if (status == DATABASE_DAMAGED)
        return err_set(err, ERR_IO, "%s is corrupt (%s)", recovery.path, err->msg);
    if (status < 0)
        return err_wrap(err, "cannot read %s", recovery.path);
    if (recovery.generation < recovery.manifests_generation)
        return err_set(err, ERR_IO, "%s " STALE, recovery.path);
    return recovery.generation > 0 ? describe_losses(&recovery, lost, err) : 0; /* a rebuild raises the generation */
}
