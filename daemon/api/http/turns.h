/* turns.h: instructions, which OpenAI takes anywhere and under two roles. Many templates know only a first `system`
 * turn, and drop or refuse any other. */
#pragma once

#include "base/json.h"

/* Makes each `developer` turn a `system` one. Returns whether there is one after the first message. */
bool turns_unify(struct json_object *messages);

/* The options of a `render` that tells whether a model's template shows such a turn; and the verdict on its result,
 * which is NULL if it failed. */
struct json_object *turns_trial(const char *model);
bool turns_passed(struct json_object *result);

/* A new list, whose first message has all the instructions, with blank lines between. */
struct json_object *turns_merge(struct json_object *messages);
