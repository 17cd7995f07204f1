#include "store/recovery.h"

#include "base/log.h"
#include "base/mem.h"
#include "store/rows.h"
#include "store/schema.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define STALE "lacks the latest changes, as when its -wal file is lost"

enum { PAGE_BYTES = 4096 };

struct recovery {
    const char *home;
    char *path;
    sqlite3 *db;
    int64_t generation, manifests_generation;
    struct json_object *rows[MANIFEST_KINDS], *manifests[MANIFEST_KINDS]; /* each {hash: manifest} */
    char *cause; /* why the database has to be rebuilt, to follow "registry.db"; NULL if it is sound */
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
        return errno == ENOENT ? "is missing" : NULL;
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
        if (manifests_read(recovery->home, kind, &recovery->manifests[kind], err) < 0)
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
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        struct json_object *rows = NULL;
        if (json_object_object_length(recovery->manifests[kind]) > 0 ||
            rows_export_all(recovery->db, kind, &rows, &ignored) < 0)
            continue;
        json_object_object_foreach (rows, hash, row) {
            if (kind == MANIFEST_NAME || (json_get(row, "created") && json_get(row, "summary")))
                if (manifest_stage(recovery->home, kind, hash, row, &ignored) == 0 &&
                    manifest_publish(recovery->home, kind, hash, &ignored) == 0)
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

/* Corrects `rows` by the manifests, and returns whether that changed any. */
static bool merge(struct json_object *rows, struct json_object *manifests, bool manifests_are_ahead)
{
    bool changed = false;
    json_object_object_foreach (manifests, hash, manifest) {
        if (manifest && !json_object_equal(manifest, json_get(rows, hash))) {
            json_set(rows, hash, json_object_get(manifest));
            changed = true;
        }
    }
    json_object_object_foreach (rows, known, row) {
        (void)row;
        if (manifests_are_ahead && !has_key(manifests, known)) {
            json_object_object_del(rows, known);
            changed = true;
        }
    }
    return changed;
}

static void consult_manifests(struct recovery *recovery)
{
    bool ahead = recovery->manifests_generation > recovery->generation, changed = false;
    if (recovery->manifests_generation >= 0 && recovery->manifests_generation < recovery->generation)
        return;
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++)
        changed |= merge(recovery->rows[kind], recovery->manifests[kind], ahead);
    if (!recovery->cause && (ahead || changed))
        recovery->cause = xstrdup(ahead ? STALE : "differs from the manifests");
}

/* The new generation puts the database ahead, so a kill before the manifests have followed it does no harm. */
static int rebuild(struct recovery *recovery, struct err *err)
{
    sqlite3 *db = recovery->db;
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
    return 0;
}

static int write_manifests(const struct recovery *recovery, struct err *err)
{
    const char *home = recovery->home;
    for (enum manifest_kind kind = 0; kind < MANIFEST_KINDS; kind++) {
        json_object_object_foreach (recovery->manifests[kind], old, manifest) {
            if (manifest && !has_key(recovery->rows[kind], old) && manifest_delete(home, kind, old, err) < 0)
                return -1;
        }
        json_object_object_foreach (recovery->rows[kind], hash, row) {
            if (!json_object_equal(row, json_get(recovery->manifests[kind], hash)) &&
                (manifest_stage(home, kind, hash, row, err) < 0 || manifest_publish(home, kind, hash, err) < 0))
                return -1;
        }
    }
    return recovery->generation == recovery->manifests_generation
               ? 0
               : manifests_set_generation(home, recovery->generation, err);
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
    return 0;
}

int recovery_open(const char *home, sqlite3 **ret, struct err *err)
{
    AUTO_RECOVERY struct recovery recovery = { home, xformat("%s/registry.db", home),
                                               .manifests_generation = manifests_generation(home) };
    if (recover(&recovery, err) < 0)
        return err_wrap(err, "cannot use %s", recovery.path);
    *ret = TAKE(recovery.db);
    return 0;
}

int recovery_write_manifests(const char *home, sqlite3 *db, struct err *err)
{
    AUTO_RECOVERY struct recovery recovery = { home, .db = db, .manifests_generation = -1 };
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

int recovery_check(const char *home, struct err *err)
{
    /* The manifests' number is read first, since a running daemon raises it after the database's. */
    AUTO_RECOVERY struct recovery recovery = { home, xformat("%s/registry.db", home),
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
    return recovery.generation < recovery.manifests_generation ? err_set(err, ERR_IO, "%s " STALE, recovery.path) : 0;
}
