/* remote_settings.h: the settings that send a name's prompts to another server. */
#pragma once

#include "base/json.h"

/* Whether the map, which may be NULL, sets any of them. */
bool remote_settings_any(const struct json_object *settings);

/* Replaces the remote settings in `settings` by those of `source`. A NULL source removes them. */
void remote_settings_replace(struct json_object *settings, const struct json_object *source);
