/* search.c: searching the Hub for models. */
#include "store/hub/fetch.h"

#include "proto/util/mem.h"
#include "store/hub/hub.h"

enum { MAX_TASK_BYTES = 64 };

/* NULL unless its id is a plain ORG/NAME, since users paste these names into a shell. */
static struct json_object *read_model(struct json_object *entry)
{
    const char *id = json_text(entry, "id", ""), *task = json_text(entry, "pipeline_tag", "");
    AUTO_FREE char *text = xformat("hf.co/%s", id);
    struct name name;
    struct err malformed;
    if (name_parse(text, &name, &malformed) < 0 || name.kind != NAME_HUB || strcmp(name.repo, id) != 0)
        return NULL;
    struct json_object *model = json_object_new_object();
    json_set_text(model, "name", name.canonical);
    json_set(model, "task", json_from_str((struct str){ task, strnlen(task, MAX_TASK_BYTES) }));
    json_set_integer(model, "downloads", json_integer(entry, "downloads", 0));
    json_set_integer(model, "likes", json_integer(entry, "likes", 0));
    return model;
}

/* `found` has them by name, since a repository may hold both formats. */
static int find_in(struct hub *hub, const char *format, const char *query, int limit, struct json_object *found,
                   struct err *err)
{
    AUTO(json_object) *entries = NULL;
    if (hub_search(hub, format, query, limit, &entries, err) < 0)
        return -1;
    if (!json_is_array(entries))
        return err_set(err, ERR_NETWORK, "the Hub's answer is not a list of models; check HF_ENDPOINT");
    for (size_t i = 0; i < json_length(entries) && limit > 0; i++) {
        struct json_object *model = read_model(json_item(entries, i));
        if (!model)
            continue;
        json_set(found, json_text(model, "name", ""), model);
        limit--;
    }
    return 0;
}

static int most_downloaded_first(const void *left, const void *right)
{
    struct json_object *a = *(struct json_object *const *)left, *b = *(struct json_object *const *)right;
    int64_t of_a = json_integer(a, "downloads", 0), of_b = json_integer(b, "downloads", 0);
    return (of_a < of_b) - (of_a > of_b) ?: strcmp(json_text(a, "name", ""), json_text(b, "name", ""));
}

/* The Hub takes two filters to mean both, so it is asked for each format in turn. */
static int find(struct hub *hub, const char *query, int limit, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *found = json_object_new_object();
    if (hub->config->offline)
        return err_set(err, ERR_NETWORK, "HF_HUB_OFFLINE is set, and a search needs the Hub");
    if (http_open(hub->config, 0, hub->progress, &hub->http, err) < 0 ||
        find_in(hub, "safetensors", query, limit, found, err) < 0 || find_in(hub, "gguf", query, limit, found, err) < 0)
        return -1;
    struct json_object *models = json_object_new_array();
    json_object_object_foreach (found, name, model) {
        (void)name;
        json_object_array_add(models, json_object_get(model));
    }
    json_object_array_sort(models, most_downloaded_first);
    if (json_length(models) > (size_t)limit)
        json_object_array_del_idx(models, limit, json_length(models) - limit);
    *ret = models;
    return 0;
}

int search_models(const char *query, int limit, struct json_object *variables, struct progress *progress,
                  struct json_object **ret, struct err *err)
{
    struct hub_config config = { 0 };
    struct name none = { 0 };
    struct hub hub = { .config = &config, .progress = progress, .name = &none };
    int status = hub_config_read(variables, &config, err) < 0 ? -1 : find(&hub, query, limit, ret, err);
    http_close(hub.http);
    hub_config_done(&config);
    if (status < 0 && err->code == ERR_NOT_FOUND) /* which was worded for a repository */
        return err_set(err, ERR_NETWORK,
                       "the Hub refuses to search; check HF_ENDPOINT, since a mirror may not offer it");
    return status;
}
