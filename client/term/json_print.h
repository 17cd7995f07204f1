/* json_print.h: a tree as JSON text, in which each number has the fewest digits that read back the same. */
#pragma once

#include "proto/util/json.h"

/* The text belongs to `value`, and lasts until the next call for it. */
const char *json_print_indented(struct json_object *value);
const char *json_print_line(struct json_object *value);
