/* Lists, inspects and tags models. A local folder may have changed since it was last seen, so its files are inspected
 * again. So are those of a stored model that has been unpacked, since that can change the weights' encodings. */
#include "base/derived_dir.h"
#include "proto/util/mem.h"
#include "store/digest.h"
#include "store/internal.h"
#include "store/rows.h"

#include <strings.h>

enum { SHOWN_ID = 12 }; /* digits */

int store_list(struct store *store, const struct store_caller *caller, struct err *err)
{
    struct json_object *models = NULL;
    if (registry_models(store->registry, &models, err) < 0)
        return -1;
    caller->done(caller->context, models, NULL);
    return 0;
}

/* An inspection of a model's files, on a worker. `then` makes the result, back on the loop. */
struct inspection {
    uv_work_t work;
    struct store *store;
    struct store_caller caller;
    int (*then)(struct inspection *inspection, struct json_object **ret, struct err *err);
    struct fileset *files;
    char *path, *id;         /* NULL for a stored model */
    struct json_object *row; /* the registry's row, for a stored model */
    char *tag_key, *tag;
    struct json_object *settings; /* of the tag's source */
    bool brief;
    struct json_object *summary;
    int status;
    struct err err;
};

static void inspect_files(uv_work_t *work)
{
    struct inspection *inspection = CONTAINER_OF(work, struct inspection, work);
    /* A stored model keeps the summary that it has, so that it can be inspected even with files lost. */
    if (inspection->caller.inspector.model(inspection->files, &inspection->summary, &inspection->err) < 0 &&
        inspection->path)
        inspection->status = err_wrap(&inspection->err, "%s", inspection->path);
}

static void end_inspection(uv_work_t *work, UNUSED int status)
{
    AUTO_FREE struct inspection *inspection = CONTAINER_OF(work, struct inspection, work);
    struct json_object *result = NULL;
    bool failed = inspection->status < 0 || inspection->then(inspection, &result, &inspection->err) < 0;
    inspection->caller.done(inspection->caller.context, result, failed ? &inspection->err : NULL);
    json_object_put(inspection->summary);
    json_object_put(inspection->row);
    fileset_free(inspection->files);
    free(inspection->path);
    free(inspection->id);
    free(inspection->tag_key);
    free(inspection->tag);
    json_object_put(inspection->settings);
}

/* Consumes `files`. The caller fills in the rest, which the worker does not read. */
static struct inspection *start_inspection(struct store *store, struct fileset *files,
                                           const struct store_caller *caller)
{
    const char *path = fileset_source(files);
    struct inspection *inspection = xcalloc(1, sizeof *inspection);
    *inspection = (struct inspection){ .store = store, .caller = *caller, .files = files };
    inspection->path = path ? xstrdup(path) : NULL;
    inspection->id = path ? store_folder_id(path) : NULL;
    uv_queue_work(store->loop, &inspection->work, inspect_files, end_inspection);
    return inspection;
}

static int describe_folder(struct inspection *inspection, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *tagged = NULL;
    if (registry_model(inspection->store->registry, inspection->id, &tagged, err) < 0)
        return -1;
    json_set_text(inspection->summary, "id", inspection->id);
    if (!inspection->brief && registry_add_names(inspection->store->registry, inspection->summary, err) < 0)
        return -1;
    struct json_object *row = *ret = TAKE(inspection->summary);
    json_set_text(row, "path", inspection->path);
    if (tagged)
        json_set_integer(row, "created", json_integer(tagged, "created", 0));
    return 0;
}

static int update_capabilities(struct inspection *inspection, struct json_object **ret, UNUSED struct err *err)
{
    *ret = TAKE(inspection->row);
    json_share(*ret, "format", inspection->summary, "format");
    json_share(*ret, "capabilities", inspection->summary, "capabilities");
    return 0;
}

static int describe_unpacked(struct inspection *inspection, struct json_object **ret, UNUSED struct err *err)
{
    struct json_object *row = *ret = TAKE(inspection->row);
    if (!inspection->summary)
        return 0;
    json_object_object_del(inspection->summary, "size_bytes"); /* the row's counts every file */
    json_object_object_del(row, "needs_unpacking");
    json_share_all(row, inspection->summary);
    return 0;
}

void store_show_files(struct json_object *row, struct json_object *files)
{
    for (size_t i = 0; i < json_length(files); i++) {
        const char *hex = json_text(json_item(files, i), "digest", "");
        AUTO_FREE char *digest = xformat("%s:%s", strlen(hex) == DIGEST_GIT ? "git-sha1" : "sha256", hex);
        json_set_text(json_item(files, i), "digest", digest);
    }
    json_set(row, "files", files);
}

int store_inspect(struct store *store, const char *model, bool brief, const struct store_caller *caller,
                  struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    AUTO(fileset) *files = NULL;
    if (store_find(store, model, &found, err) < 0 || store_files(store, &found, &files, err) < 0)
        return -1;
    if (name_match_path(&found)) {
        struct inspection *inspection = start_inspection(store, TAKE(files), caller);
        inspection->then = describe_folder;
        inspection->brief = brief;
        return 0;
    }

    struct json_object *listed = NULL;
    if (!brief) {
        if (registry_add_names(store->registry, found.model, err) < 0 ||
            registry_files(store->registry, json_text(found.model, "id", ""), &listed, err) < 0)
            return -1;
        store_show_files(found.model, listed);
    }
    /* A summary with no `format` is from a release that knew fewer capabilities, so the files are inspected again. */
    bool is_current = json_get(found.model, "format") || json_get(found.model, "weightless");
    bool is_unpacked = derived_dir_is_finished(fileset_derived_dir(files));
    if (is_current && !is_unpacked) {
        caller->done(caller->context, TAKE(found.model), NULL);
        return 0;
    }
    struct inspection *inspection = start_inspection(store, TAKE(files), caller);
    inspection->then = is_unpacked ? describe_unpacked : update_capabilities;
    inspection->row = TAKE(found.model);
    return 0;
}

static int put_tag(struct store *store, const struct registration *tag, struct json_object **ret, struct err *err)
{
    if (registry_put(store->registry, tag, err) < 0)
        return -1;
    *ret = json_object_new_object();
    json_set_text(*ret, "id", tag->id);
    json_set_text(*ret, "name", tag->name);
    if (json_get(tag->settings, "remote"))
        json_set_text(*ret, "remote", json_text(tag->settings, "remote", ""));
    return 0;
}

static int tag_folder(struct inspection *inspection, struct json_object **ret, struct err *err)
{
    struct registration tag = { inspection->tag_key, inspection->tag, inspection->id, inspection->summary,
                                inspection->path };
    tag.settings = inspection->settings;
    return put_tag(inspection->store, &tag, ret, err);
}

static int parse_tag(struct store *store, const char *text, struct name *ret, struct err *err)
{
    int status = store_parse_name(store, text, ret, err);
    if (status < 0 && err->code == ERR_IO)
        return -1;
    if (status < 0 || ret->kind == NAME_PATH)
        return err_set(err, ERR_INVALID_REQUEST,
                       "\"%.200s\" cannot be a tag; use [OWNER/]NAME[:LABEL], of letters, digits and - _ .", text);
    if (strlen(ret->id) >= strlen("sha256:") + SHOWN_ID || strncasecmp(text, "sha256:", strlen("sha256:")) == 0)
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" cannot be a tag, since it looks like a model's id", text);
    return 0;
}

/* OWNER/NAME is looked up as a Hub name, but should not look as if it came from there. */
static const char *shown_tag(const char *typed, const struct name *name)
{
    if (name->hidden)
        return strcasecmp(typed, name_shown(name)) == 0 ? typed : name_shown(name);
    bool bare = name->kind == NAME_HUB && strncasecmp(typed, name->repo, strlen(name->repo)) == 0;
    return bare ? strchr(name->canonical, '/') + 1 : name->canonical;
}

int store_add_remote_name(struct store *store, const char *text, struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    struct name name;
    if (store_find(store, text, &found, err) == 0)
        return found.by_name ? 0 : store_refuse_remote(&found, err);
    if (err->code == ERR_IO || parse_tag(store, text, &name, err) < 0)
        return -1;
    AUTO_FREE char *id = store_folder_id(name.canonical); /* no path is spelt like a name, so the id is unique */
    AUTO(json_object) *summary = json_tokener_parse(SUMMARY_REMOTE);
    return registry_put(store->registry, &(struct registration){ name.canonical, shown_tag(text, &name), id, summary },
                        err);
}

int store_tag(struct store *store, const char *model, const char *tag, const struct store_caller *caller,
              struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    struct name name;
    AUTO(json_object) *settings = NULL;
    if (parse_tag(store, tag, &name, err) < 0 || store_find(store, model, &found, err) < 0 ||
        store_settings_of(store, &found, &settings, err) < 0)
        return -1;
    if (name_match_is_weightless(&found) && !found.by_name && !name_match_path(&found))
        return err_set(err, ERR_INVALID_REQUEST,
                       "%s has no weights, and an id never reaches a remote server; tag its name from `moe list`",
                       model);
    const char *shown = shown_tag(tag, &name);

    if (name_match_path(&found)) {
        struct fileset *files = NULL;
        if (store_files(store, &found, &files, err) < 0)
            return -1;
        struct inspection *inspection = start_inspection(store, files, caller);
        inspection->then = tag_folder;
        inspection->tag_key = xstrdup(name.canonical);
        inspection->tag = xstrdup(shown);
        inspection->settings = TAKE(settings);
        return 0;
    }
    struct json_object *result = NULL;
    struct registration named = { name.canonical, shown, json_text(found.model, "id", ""), .settings = settings };
    if (put_tag(store, &named, &result, err) < 0)
        return -1;
    caller->done(caller->context, result, NULL);
    return 0;
}
