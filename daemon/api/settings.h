/* settings.h: options that are stored with a name, and stand in for those that a request leaves out. */
#pragma once

#include "api/call.h"

/* The groups of settings, by the methods that have a use for them. */
enum { FOR_LOADING = 1, FOR_CONTEXT = 2, FOR_SAMPLING = 4, FOR_MESSAGES = 8, FOR_RUNNING = FOR_LOADING | FOR_CONTEXT };

/* Adds the settings of the call's `model` to its options, before those are decoded. Faults go to the options. */
void settings_apply(struct call *call, int groups);

/* Checks a map of changes, in which nil unsets, as a request's options would be checked. Accepts NULL. */
MUST_USE int settings_check(struct json_object *changes, struct err *err);

/* Checks them against one model, a result of `inspect`. */
MUST_USE int settings_check_fit(struct json_object *changes, struct json_object *model, struct err *err);
