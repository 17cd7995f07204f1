/* settings.h: the flags that shape a reply. Most are the options of the same name in docs/protocol.md. */
#pragma once

#include "client/flag.h"

extern const struct flag settings_flags[];
extern const struct flag *const settings_stored_flags; /* the subset that `configure` can store */

/* Returns a new map of the settings as a request's options. The caller has to put `system` among the messages. */
MUST_USE struct json_object *settings_options(struct json_object *settings);

/* Refuses settings whose results only --json can show. */
MUST_USE int settings_check_output(const struct json_object *settings, bool json);

/* Refuses settings that this model, a result of `inspect`, cannot meet. `plain` is completion without a chat
 * template. */
MUST_USE int settings_check_model(const struct json_object *settings, const struct json_object *model, bool plain);

/* One setting's value on one line, which the caller frees. */
MUST_USE char *settings_shown(const struct flag *flag, struct json_object *value);

/* Adds a row to a table for each setting that a name keeps. */
void settings_describe(const struct json_object *settings, const char *prefix, struct json_object *table);

/* The flags of a remote server, which only `configure` takes. */
extern const struct flag settings_remote_flags[];
