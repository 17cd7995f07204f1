/* Whose settings a name gets, and changing them. What they mean is for api/settings.c. */
#include "base/mem.h"
#include "store/home.h"

int store_settings_key(struct store *store, const struct found *found, char **ret, struct err *err)
{
    if (found->name.kind == NAME_PATH) /* paths differ by letter case, and keys do not */
        *ret = store_folder_id(found->name.usual);
    else if (found->by_name)
        *ret = xstrdup(found->name.usual);
    else
        return registry_first_key(store->registry, json_text(found->model, "id", ""), ret, err);
    return 0;
}

int store_settings(struct store *store, const char *name, struct json_object **ret, struct err *err)
{
    AUTO_FOUND struct found found = { 0 };
    AUTO_FREE char *key = NULL;
    if (store_find(store, name, &found, err) < 0 || store_settings_key(store, &found, &key, err) < 0)
        return -1;
    return registry_settings(store->registry, key, ret, err);
}

int store_configure(struct store *store, const char *name, struct json_object *changes, bool reset,
                    struct json_object **ret, struct err *err)
{
    AUTO_FOUND struct found found = { 0 };
    AUTO_FREE char *key = NULL;
    AUTO(json_object) *settings = NULL;
    if (store_find(store, name, &found, err) < 0 || store_settings_key(store, &found, &key, err) < 0 ||
        registry_settings(store->registry, reset ? NULL : key, &settings, err) < 0)
        return -1;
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
    if (registry_put_settings(store->registry, key, settings, err) < 0)
        return -1;
    *ret = TAKE(settings);
    return 0;
}
