/* settings.h: options that are stored with a name, and stand in for those that a request leaves out. */
#pragma once

#include "api/call.h"

/* The groups of settings, by the methods that have a use for them. */
enum {
    FOR_LOADING = 1,
    FOR_CONTEXT = 2,
    FOR_SAMPLING = 4,
    FOR_MESSAGES = 8,
    FOR_REMOTE = 16,
    FOR_RUNNING = FOR_LOADING | FOR_CONTEXT
};

/* Adds the settings of the call's `model` to its options, before those are decoded. Errors are recorded there too. */
void settings_apply(struct call *call, int groups);

/* Like call_fail(), but numbers messages as the client did, before settings_apply() put a system message first. */
void settings_fail_call(struct call *call, const struct err *err);

/* Checks a map of changes, in which nil unsets, as a request's options would be checked. Accepts NULL. */
MUST_USE int settings_check(struct json_object *changes, struct err *err);

/* Checks the changes against one model, given as a result of `inspect`. */
MUST_USE int settings_check_fit(struct json_object *changes, struct json_object *model, struct err *err);

/* Returns all the settings of the call's `model` if it is a remote name, and otherwise NULL. */
struct json_object *settings_of_remote(struct call *call);

/* Adds the changes that follow from a change of `remote` for the name `model`, whose old settings are `before`.
 * `remote_model` gets a default, and a `remote_key` that was given for another server is unset. */
void settings_complete(struct json_object *changes, const char *model, struct json_object *before);

/* Hides the value of `remote_key` in settings that are to be shown, and returns them. */
struct json_object *settings_redacted(struct json_object *settings);
