/* Finds and changes the stored settings of a name. The API layer decides what they mean. */
#include "proto/util/mem.h"
#include "store/internal.h"
#include "store/remote_settings.h"

/* Gives the key that the settings are kept under, to be freed: NULL for the id of a model that has no name. */
static int settings_key(struct store *store, const struct name_match *found, char **ret, struct err *err)
{
    if (found->name.kind == NAME_PATH) /* paths differ by letter case, and keys do not */
        *ret = store_folder_id(found->name.canonical);
    else if (found->by_name)
        *ret = xstrdup(found->name.canonical);
    else
        return registry_first_key(store->registry, json_text(found->model, "id", ""), ret, err);
    return 0;
}

int store_settings_of(struct store *store, const struct name_match *found, struct json_object **ret, struct err *err)
{
    AUTO_FREE char *key = NULL;
    if (settings_key(store, found, &key, err) < 0 || registry_settings(store->registry, key, ret, err) < 0)
        return -1;
    if (!found->by_name)
        remote_settings_replace(*ret, NULL);
    return 0;
}

int store_settings(struct store *store, const char *name, struct json_object **ret, struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    return store_find(store, name, &found, err) < 0 ? -1 : store_settings_of(store, &found, ret, err);
}

int store_all_settings(struct store *store, struct json_object **ret, struct err *err)
{
    return registry_all_settings(store->registry, ret, err);
}

int store_refuse_remote(const struct name_match *found, struct err *err)
{
    return err_set(err, ERR_INVALID_REQUEST,
                   "%s is %s, and only a name can be remote; give a new name, or one from `moe list`",
                   found->name.canonical, found->name.kind == NAME_PATH ? "a path" : "a model's id");
}

int store_configure(struct store *store, const char *name, struct json_object *changes, bool reset,
                    struct json_object **ret, struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    AUTO_FREE char *key = NULL;
    AUTO(json_object) *settings = NULL;
    if (store_find(store, name, &found, err) < 0 || settings_key(store, &found, &key, err) < 0 ||
        registry_settings(store->registry, reset ? NULL : key, &settings, err) < 0)
        return -1;
    if (!found.by_name && remote_settings_any(changes))
        return store_refuse_remote(&found, err);
    if (!key)
        return err_set(err, ERR_INVALID_REQUEST, "settings belong to a name, and %s has none; see `moe tag`", name);
    if (changes) {
        json_object_object_foreach (changes, setting, value) {
            if (value)
                json_set(settings, setting, json_object_get(value));
            else
                json_object_object_del(settings, setting);
        }
    }
    bool only_reads = !reset && (!changes || json_object_object_length(changes) == 0);
    if (!only_reads && registry_put_settings(store->registry, key, settings, err) < 0)
        return -1;
    if (!found.by_name)
        remote_settings_replace(settings, NULL);
    *ret = TAKE(settings);
    return 0;
}
