/* remote_settings.h: the settings that send a name's prompts to another server. */
#pragma once

#include "base/json.h"

/* Whether the map, which may be NULL, sets any of them. */
bool remote_settings_any(const struct json_object *settings);

/* Gives `settings` those of `source`, and no others. With NULL it is left with none. */
void remote_settings_replace(struct json_object *settings, const struct json_object *source);
