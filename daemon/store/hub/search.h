/* search.h: searching the Hub for models. It blocks, so it is for a pull's thread. */
#pragma once

#include "store/progress.h"

/* Gives [{name, task, downloads, likes}], the most downloaded first. Each name is one that `pull` accepts. */
MUST_USE int search_models(const char *query, int limit, struct json_object *variables, struct progress *progress,
                           struct json_object **ret, struct err *err);
