/* Listing, inspecting and tagging. A local folder may have changed since it was last seen, so it is surveyed anew.
 * So is a stored model whose weights have been unpacked, since that can change their encodings. */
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

/* A look at a model's files, on a worker. `then` makes the result, back on the loop. */
struct visit {
    uv_work_t work;
    struct store *store;
    struct store_caller caller;
    int (*then)(struct visit *visit, struct json_object **ret, struct err *err);
    struct fileset *files;
    char *path, *id;         /* a stored model has no path, */
    struct json_object *row; /* but this */
    char *tag_key, *tag;
    struct json_object *settings; /* of the tag's source */
    bool brief;
    struct json_object *summary;
    int status;
    struct err err;
};

static void survey(uv_work_t *work)
{
    struct visit *visit = CONTAINER_OF(work, struct visit, work);
    /* A stored model keeps the summary that it has, so that it can be inspected even with files lost. */
    if (visit->caller.inspector.model(visit->files, &visit->summary, &visit->err) < 0 && visit->path)
        visit->status = err_wrap(&visit->err, "%s", visit->path);
}

static void end_visit(uv_work_t *work, __attribute__((unused)) int status)
{
    AUTO_FREE struct visit *visit = CONTAINER_OF(work, struct visit, work);
    struct json_object *result = NULL;
    bool failed = visit->status < 0 || visit->then(visit, &result, &visit->err) < 0;
    visit->caller.done(visit->caller.context, result, failed ? &visit->err : NULL);
    json_object_put(visit->summary);
    json_object_put(visit->row);
    fileset_free(visit->files);
    free(visit->path);
    free(visit->id);
    free(visit->tag_key);
    free(visit->tag);
    json_object_put(visit->settings);
}

/* Consumes `files`. The caller fills in the rest, which the worker does not read. */
static struct visit *start_visit(struct store *store, struct fileset *files, const struct store_caller *caller)
{
    const char *path = fileset_place(files);
    struct visit *visit = xcalloc(1, sizeof *visit);
    *visit = (struct visit){ .store = store, .caller = *caller, .files = files };
    visit->path = path ? xstrdup(path) : NULL;
    visit->id = path ? store_folder_id(path) : NULL;
    uv_queue_work(store->loop, &visit->work, survey, end_visit);
    return visit;
}

static int describe_folder(struct visit *visit, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *tagged = NULL;
    if (registry_model(visit->store->registry, visit->id, &tagged, err) < 0)
        return -1;
    json_set_text(visit->summary, "id", visit->id);
    if (!visit->brief && registry_add_names(visit->store->registry, visit->summary, err) < 0)
        return -1;
    struct json_object *row = *ret = TAKE(visit->summary);
    json_set_text(row, "path", visit->path);
    if (tagged)
        json_set_integer(row, "created", json_integer(tagged, "created", 0));
    return 0;
}

static int describe_stored(struct visit *visit, struct json_object **ret, __attribute__((unused)) struct err *err)
{
    struct json_object *row = *ret = TAKE(visit->row);
    if (!visit->summary)
        return 0;
    json_object_object_del(visit->summary, "size_bytes"); /* the row's counts every file */
    json_object_object_del(row, "needs_unpacking");
    json_object_object_foreach (visit->summary, key, value)
        json_set(row, key, json_object_get(value));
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
    AUTO_FOUND struct found found = { 0 };
    AUTO(fileset) *files = NULL;
    if (store_find(store, model, &found, err) < 0 || store_files(store, &found, &files, err) < 0)
        return -1;
    if (found_folder(&found)) {
        struct visit *visit = start_visit(store, TAKE(files), caller);
        visit->then = describe_folder;
        visit->brief = brief;
        return 0;
    }

    struct json_object *listed = NULL;
    if (!brief) {
        if (registry_add_names(store->registry, found.model, err) < 0 ||
            registry_files(store->registry, json_text(found.model, "id", ""), &listed, err) < 0)
            return -1;
        store_show_files(found.model, listed);
    }
    if (!annex_is_finished(fileset_annex(files))) {
        caller->done(caller->context, TAKE(found.model), NULL);
        return 0;
    }
    struct visit *visit = start_visit(store, TAKE(files), caller);
    visit->then = describe_stored;
    visit->row = TAKE(found.model);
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

static int tag_folder(struct visit *visit, struct json_object **ret, struct err *err)
{
    struct registration tag = { visit->tag_key, visit->tag, visit->id, visit->summary, visit->path };
    tag.settings = visit->settings;
    return put_tag(visit->store, &tag, ret, err);
}

static int parse_tag(const char *text, struct name *ret, struct err *err)
{
    if (name_parse(text, ret, err) < 0 || ret->kind == NAME_PATH)
        return err_set(err, ERR_INVALID_REQUEST,
                       "\"%.200s\" cannot be a tag; use [OWNER/]NAME[:LABEL], of letters, digits and - _ .", text);
    if (strlen(ret->id) >= strlen("sha256:") + SHOWN_ID || strncasecmp(text, "sha256:", strlen("sha256:")) == 0)
        return err_set(err, ERR_INVALID_REQUEST, "\"%s\" cannot be a tag, since it looks like a model's id", text);
    return 0;
}

/* OWNER/NAME is looked up as a Hub name, but should not look as if it came from there. */
static const char *shown_tag(const char *typed, const struct name *name)
{
    bool bare = name->kind == NAME_HUB && strncasecmp(typed, name->repo, strlen(name->repo)) == 0;
    return bare ? strchr(name->usual, '/') + 1 : name->usual;
}

int store_reserve_name(struct store *store, const char *text, struct err *err)
{
    AUTO_FOUND struct found found = { 0 };
    struct name name;
    if (store_find(store, text, &found, err) == 0)
        return found.by_name ? 0 : store_refuse_remote(&found, err);
    if (err->code == ERR_IO || parse_tag(text, &name, err) < 0)
        return -1;
    AUTO_FREE char *id = store_folder_id(name.usual); /* no path is spelt so */
    AUTO(json_object) *summary = json_tokener_parse(SUMMARY_REMOTE);
    return registry_put(store->registry, &(struct registration){ name.usual, shown_tag(text, &name), id, summary },
                        err);
}

int store_tag(struct store *store, const char *model, const char *tag, const struct store_caller *caller,
              struct err *err)
{
    AUTO_FOUND struct found found = { 0 };
    struct name name;
    AUTO(json_object) *settings = NULL;
    if (parse_tag(tag, &name, err) < 0 || store_find(store, model, &found, err) < 0 ||
        store_settings_of(store, &found, &settings, err) < 0)
        return -1;
    if (found_is_weightless(&found) && !found.by_name && !found_folder(&found))
        return err_set(err, ERR_INVALID_REQUEST,
                       "%s has no weights, and an id never reaches a remote server; tag its name from `moe list`",
                       model);
    const char *shown = shown_tag(tag, &name);

    if (found_folder(&found)) {
        struct fileset *files = NULL;
        if (store_files(store, &found, &files, err) < 0)
            return -1;
        struct visit *visit = start_visit(store, files, caller);
        visit->then = tag_folder;
        visit->tag_key = xstrdup(name.usual);
        visit->tag = xstrdup(shown);
        visit->settings = TAKE(settings);
        return 0;
    }
    struct json_object *result = NULL;
    struct registration named = { name.usual, shown, json_text(found.model, "id", ""), .settings = settings };
    if (put_tag(store, &named, &result, err) < 0)
        return -1;
    caller->done(caller->context, result, NULL);
    return 0;
}
