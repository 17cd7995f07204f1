#include "client/model_lookup.h"

#include "client/model_path.h"
#include "client/term/console.h"

enum { MAX_SUGGESTIONS = 5 };

const struct json_object *model_lookup_exact(const struct json_object *models, const char *name)
{
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *names = json_get(json_item(models, i), "names");
        for (size_t j = 0; j < json_length(names); j++)
            if (strcasecmp(json_as_text(json_item(names, j)), name) == 0)
                return json_item(models, i);
    }
    return NULL;
}

void model_lookup_filter(struct json_object *models, const char *part)
{
    for (size_t i = json_length(models); i-- > 0;) {
        struct json_object *names = json_get(json_item(models, i), "names");
        for (size_t j = json_length(names); j-- > 0;)
            if (!strcasestr(json_as_text(json_item(names, j)), part))
                json_object_array_del_idx(names, j, 1);
        if (json_length(names) == 0)
            json_object_array_del_idx(models, i, 1);
    }
}

static void suggest(const struct json_object *models)
{
    AUTO_BUF struct buf choices = { 0 };
    size_t count = 0;
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *names = json_get(json_item(models, i), "names");
        for (size_t j = 0; j < json_length(names); j++)
            buf_format(&choices, "%s%s", count++ ? " or " : "", json_as_text(json_item(names, j)));
    }
    if (count > 0 && count <= MAX_SUGGESTIONS)
        console_error("did you mean %s?", choices.at);
}

int model_lookup_report(struct rpc *rpc, const char *name, int status)
{
    rpc_report(rpc, status);
    if (!rpc_refused(rpc, ERR_NOT_FOUND) || strchr(name, '/'))
        return status;
    AUTO(json_object) *models = NULL;
    /* A stored name is also not_found if its folder is gone, and then needs no suggestion. */
    if (rpc_try(rpc, "list", NULL, NULL, &models) || model_lookup_exact(models, name))
        return status;
    if (access(name, F_OK) == 0)
        console_error("./%s is no model either: that would be a GGUF file, or a folder with a config.json", name);
    else if (path_is_gguf(name))
        console_error("there is no file ./%s either; check the path", name);
    model_lookup_filter(models, name);
    suggest(models);
    return status;
}

int model_lookup_call(struct rpc *rpc, const char *method, const char *name, struct json_object *options,
                      struct json_object **ret)
{
    return model_lookup_report(rpc, name, rpc_try(rpc, method, json_set_text(options, "model", name), NULL, ret));
}
