/* Opening a home, and finding models in it. */
#include "store/internal.h"

#include "base/file.h"
#include "base/part_name.h"
#include "proto/registry_host.h"
#include "proto/util/mem.h"
#include "store/digest.h"
#include "store/disk_reserve.h"
#include "store/unpacked.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>

DEFINE_AUTO(store, store_close);

static int lock_home(struct store *store, struct err *err)
{
    AUTO_FREE char *path = xformat("%s/lock", store->home);
    store->lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->lock_fd < 0)
        return err_errno(err, errno, "cannot use %s as the home", store->home);
    if (flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno == EWOULDBLOCK)
        return err_set(err, ERR_BUSY, "another moed is using %s; stop it, or give this one another --home",
                       store->home);
    return err_errno(err, errno, "cannot lock %s", path);
}

static int open_registry(struct store *store, struct err *err)
{
    if (registry_open(store->home, &store->registry, err) == 0) {
        disk_reserve_hold(store->home, DISK_RESERVE_BYTES);
        return 0;
    }
    /* While it opens, SQLite reports a full disk as any other fault. */
    if (err->code == ERR_UNSUPPORTED || !disk_reserve_release(store->home) ||
        registry_open(store->home, &store->registry, err) < 0)
        return -1;
    /* The start needed the rest. A quarter is kept back, so that a removal still finds room. */
    disk_reserve_hold(store->home, DISK_RESERVE_BYTES / 4);
    return 0;
}

int store_open(uv_loop_t *loop, const char *home, struct store **ret, struct err *err)
{
    AUTO(store) *store = xcalloc(1, sizeof *store);
    store->loop = loop;
    store->lock_fd = -1;
    STAILQ_INIT(&store->gc_queue);
    if (file_make_folders(home, err) < 0)
        return -1;
    store->home = realpath(home, NULL);
    if (!store->home)
        return err_errno(err, errno, "cannot use %s as the home", home);
    if (lock_home(store, err) < 0 || open_registry(store, err) < 0 || blobs_open(store->home, &store->blobs, err) < 0)
        return -1;
    *ret = TAKE(store);
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    blobs_close(store->blobs);
    registry_close(store->registry);
    auto_close(&store->lock_fd);
    free(store->home);
    free(store);
}

char *store_folder_id(const char *path)
{
    return xformat("sha256:%s", digest_sha256(str_of(path)).hex);
}

int store_check_local_path(const char *path, struct err *err)
{
    struct stat status;
    if (stat(path, &status) < 0) {
        if (errno == ENOENT || errno == ENOTDIR)
            return err_set(err, ERR_NOT_FOUND, "there is no %s %s; check the path",
                           path_is_gguf(path) ? "file" : "folder", path);
        return err_errno(err, errno, "cannot reach %s", path);
    }
    if (S_ISDIR(status.st_mode) || strcasestr(basename(path), ".gguf") || path_has_gguf_magic(path))
        return 0;
    return err_set(err, ERR_INVALID_REQUEST,
                   "%s is a file, and not a GGUF; give the folder that holds the model's config.json", path);
}

/* Resolves a path, except for a file's own name, by which its other parts are found: a link in the Hugging Face cache
 * leads to a bare hash. */
static char *real_path(const char *path)
{
    AUTO_FREE char *inside = xformat("%s/", path);
    char *real = realpath(inside, NULL);
    if (real || errno != ENOTDIR)
        return real;
    const char *name = basename(path);
    inside[name - path] = 0;
    AUTO_FREE char *folder = realpath(inside, NULL);
    return folder ? xformat("%s/%s", folder[1] ? folder : "", name) : NULL;
}

/* The parts of a split GGUF are one model, which goes by the first of them. */
static char *canonical_path(const char *path)
{
    AUTO_FREE char *real = real_path(path);
    if (!real)
        return NULL;
    struct part_name part = part_name_parse(real);
    AUTO_FREE char *first = part_name_of(&part, 1);
    struct stat status;
    return stat(first, &status) == 0 && S_ISREG(status.st_mode) ? TAKE(first) : TAKE(real);
}

static int find_path(struct store *store, struct name_match *found, struct err *err)
{
    AUTO_FREE char *place = canonical_path(found->name.canonical);
    if (place)
        snprintf(found->name.canonical, sizeof found->name.canonical, "%s", place);
    found->display_name = xstrdup(found->name.canonical);
    AUTO_FREE char *id = store_folder_id(found->name.canonical);
    return registry_model(store->registry, id, &found->model, err);
}

static int find_id(struct store *store, struct name_match *found, struct err *err)
{
    AUTO(json_object) *models = NULL;
    if (found->name.id[0] && registry_models_by_prefix(store->registry, found->name.id, &models, err) < 0)
        return -1;
    if (json_length(models) == 0)
        return err_set(err, ERR_NOT_FOUND,
                       "no model has the tag or id \"%s\"; see `moe list`, or give a Hub model as hf.co/ORG/NAME",
                       found->name.canonical);
    if (json_length(models) > 1)
        return err_set(err, ERR_INVALID_REQUEST, "several models have an id that starts with %s; give more of it",
                       found->name.canonical);
    found->model = json_object_get(json_item(models, 0));
    found->display_name = xstrdup(json_text(found->model, "id", ""));
    return 0;
}

static int refuse_unstored(struct store *store, const struct name *name, struct err *err)
{
    const char *last_word = strrchr(name->canonical, '/');
    AUTO_FREE char *key =
        name->kind == NAME_HUB
            ? xformat("hf.co/%s", name->repo)
            : xstrndup(name->canonical, (size_t)(last_word - name->canonical) + strcspn(last_word, ":@"));
    AUTO_FREE char *others = NULL;
    if (registry_variants(store->registry, key, &others, err) < 0)
        return -1;
    return err_set(err, ERR_NOT_FOUND, "%s is not stored; run `moe pull %s`%s%s", name_shown(name), name_shown(name),
                   *others ? ", or use " : "", others);
}

int store_parse_name(struct store *store, const char *text, struct name *ret, struct err *err)
{
    static const char HOST[] = "oci://" DOCKER_HUB "/";
    bool bare = strncasecmp(text, DOCKER_MODELS, strlen(DOCKER_MODELS)) == 0;
    AUTO_FREE char *whole = xformat("%s%s", bare ? HOST : "", text);
    if (name_parse(whole, ret, err) < 0)
        return bare ? name_parse(text, ret, err) : -1;
    if (!starts_with(ret->canonical, HOST) || !starts_with(ret->repo, DOCKER_MODELS))
        return 0;
    struct name on_hub;
    struct err malformed;
    int hub_came_first = name_parse(bare ? text : ret->canonical + strlen(HOST), &on_hub, &malformed) < 0
                             ? 0
                             : registry_came_first(store->registry, on_hub.canonical, ret->canonical, err);
    if (!hub_came_first)
        ret->hidden = strlen(HOST);
    else if (bare)
        *ret = on_hub;
    return MIN(hub_came_first, 0);
}

int store_find(struct store *store, const char *text, struct name_match *found, struct err *err)
{
    const struct name *name = &found->name;
    if (store_parse_name(store, text, &found->name, err) < 0)
        return -1;
    if (name->kind == NAME_PATH)
        return find_path(store, found, err);

    AUTO(json_object) *row = NULL;
    if (registry_name(store->registry, name->canonical, &row, err) < 0)
        return -1;
    if (row) {
        found->by_name = true;
        found->display_name = xstrdup(json_text(row, "name", ""));
        return registry_model(store->registry, json_text(row, "id", ""), &found->model, err);
    }
    if (name->kind == NAME_WORD)
        return find_id(store, found, err);
    return refuse_unstored(store, name, err);
}

const char *name_match_path(const struct name_match *found)
{
    return found->name.kind == NAME_PATH ? found->name.canonical : json_text(found->model, "path", NULL);
}

void name_match_done(struct name_match *found)
{
    free(found->display_name);
    json_object_put(found->model);
}

static int stored_files(struct store *store, const char *id, struct fileset **ret, struct err *err)
{
    AUTO(json_object) *rows = NULL;
    if (registry_files(store->registry, id, &rows, err) < 0)
        return -1;
    *ret = fileset_new();
    for (size_t i = 0; i < json_length(rows); i++) {
        AUTO_FREE char *path = blobs_path(store->blobs, json_text(json_item(rows, i), "digest", ""), BLOB_WHOLE);
        fileset_add(*ret, json_text(json_item(rows, i), "name", ""), path);
    }
    return 0;
}

int store_files(struct store *store, const struct name_match *found, struct fileset **ret, struct err *err)
{
    const char *folder = name_match_path(found);
    AUTO_FREE char *id = folder ? store_folder_id(folder) : xstrdup(json_text(found->model, "id", ""));
    if ((folder ? store_check_local_path(folder, err) : stored_files(store, id, ret, err)) < 0)
        return -1;
    if (folder)
        *ret = fileset_of_path(folder);
    AUTO_FREE char *derived_dir = unpacked_path(store->home, id);
    fileset_set_derived_dir(*ret, derived_dir);
    return 0;
}

/* The advice for a copy of `source`, a name in a registry that may have moved on. Ollama asks its registry for tags
 * alone, so a digest may not work there. */
static char *pinned_repair_advice(const char *source, const char *revision)
{
    if (starts_with(source, "ollama://"))
        return xformat("`moe pull %s` repairs it, unless that tag has moved", source);
    return xformat("`moe pull %.*s@sha256:%s` repairs it", (int)strcspn(source, "@"), source, revision);
}

/* `repository` is NULL if it is not known. */
static int pull_repair_advice(struct store *store, struct json_object *model, const char *name, const char *repository,
                              char **ret, struct err *err)
{
    const char *id = json_text(model, "id", "");
    AUTO(json_object) *files = NULL;
    if (repository && strstr(repository, "://")) {
        struct name own;
        struct err malformed;
        bool is_source =
            store_parse_name(store, name, &own, &malformed) == 0 && strcasecmp(own.canonical, repository) == 0;
        *ret = is_source ? xformat("`moe pull %s` repairs it", name)
                         : pinned_repair_advice(repository, json_text(model, "revision", ""));
        return 0;
    }
    AUTO_FREE char *hub_name = xformat("hf.co/%s", repository ?: "ORG/NAME");
    if (starts_with(name, hub_name) && strchr(":@", name[strlen(hub_name)])) {
        *ret = xformat("`moe pull %s` repairs it", name);
        return 0;
    }
    /* Any other name stays with this very model, so the pull has to name its commit, and its GGUF if it is one. */
    if (registry_files(store->registry, id, &files, err) < 0)
        return -1;
    const char *file = json_text(json_item(files, 0), "name", "");
    bool has_label = path_is_gguf(file);
    *ret = xformat("`moe pull %s%s%s@%s` repairs it%s", hub_name, has_label ? ":" : "", has_label ? file : "",
                   json_text(model, "revision", ""), repository ? "" : ", with the repository that it came from");
    return 0;
}

int store_repair_advice(struct store *store, struct json_object *model, const char *name, char **ret, struct err *err)
{
    AUTO_FREE char *repository = NULL;
    AUTO_FREE char *by_pull = NULL;
    AUTO(json_object) *import = NULL;
    if (registry_repository(store->registry, json_text(model, "id", ""), &repository, &import, err) < 0 ||
        pull_repair_advice(store, model, name, repository, &by_pull, err) < 0)
        return -1;
    /* The other program's file may be a hard link to the damaged one. */
    *ret = !import ? TAKE(by_pull)
                   : xformat("`moe import --from %s %s` repairs it, once that program has a good copy%s%s",
                             json_text(import, "from", ""), json_text(import, "name", ""),
                             repository ? "; or if it was published, " : "", repository ? by_pull : "");
    return 0;
}

int store_resolve(struct store *store, const char *name, struct resolved_model *ret, struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    AUTO(fileset) *files = NULL;
    char *repair = NULL;
    if (store_find(store, name, &found, err) < 0)
        return -1;
    const char *folder = name_match_path(&found);
    if (!folder && strcmp(json_text(found.model, "architecture", ""), "lost") == 0)
        return err_set(err, ERR_NOT_FOUND,
                       "%s lost its model when the registry was rebuilt; `moe pull` or `moe tag` that model again",
                       found.display_name);
    if (!folder && name_match_is_weightless(&found) && !found.by_name)
        return err_set(err, ERR_NOT_FOUND,
                       "%s has no weights, and an id never reaches a remote server; give its name from `moe list`",
                       name);
    if (!folder && name_match_is_weightless(&found))
        return err_set(err, ERR_NOT_FOUND, "%s has no weights and no server; configure its remote, or remove it",
                       found.display_name);
    if (store_files(store, &found, &files, err) < 0 ||
        (!folder && store_repair_advice(store, found.model, found.display_name, &repair, err) < 0))
        return -1;
    *ret = (struct resolved_model){
        .key = xstrdup(folder ? folder : json_text(found.model, "id", "")),
        .name = TAKE(found.display_name),
        .blobs = folder ? NULL : store->blobs,
        .files = TAKE(files),
        .repair = repair,
    };
    return 0;
}
