#include "store/remote_settings.h"

static const char *const KEYS[] = { "remote", "remote_model", "remote_key" };

bool remote_settings_any(const struct json_object *settings)
{
    for (size_t i = 0; i < COUNT(KEYS); i++)
        if (json_get(settings, KEYS[i]))
            return true;
    return false;
}

void remote_settings_replace(struct json_object *settings, const struct json_object *source)
{
    for (size_t i = 0; i < COUNT(KEYS); i++) {
        if (json_get(source, KEYS[i]))
            json_set(settings, KEYS[i], json_object_get(json_get(source, KEYS[i])));
        else
            json_object_object_del(settings, KEYS[i]);
    }
}
