/* tools.h: what the tools of a request, in OpenAI's shape, say about a call. */
#pragma once

#include "base/json.h"

/* The `function` of that name, or NULL. */
struct json_object *tools_find(const struct json_object *tools, struct str name);

/* The schema of one of a function's parameters, or NULL. The function may be NULL too. */
struct json_object *tools_parameter(const struct json_object *function, struct str key);

/* Appends as JSON a value that was written without quotes, so that only the kinds that its schema allows tell 50667
 * from "50667". */
void tools_type_value(unsigned allowed, struct str text, struct buf *out);

enum kind { KIND_STRING = 1, KIND_NUMBER = 2, KIND_BOOLEAN = 4, KIND_NULL = 8, KIND_ARRAY = 16, KIND_OBJECT = 32 };

/* The kind that a value of the keyword `type` names, or 0; and the kind of any JSON value. */
unsigned kind_named(struct json_object *type);
unsigned kind_of_value(const struct json_object *value);

/* The only kind, other than a string, that a value with this first byte can have; or else KIND_STRING. */
unsigned kind_begun_by(char first);

/* The kinds that a parameter may have, or 0 if its schema does not say. */
unsigned tools_kinds(const struct json_object *function, struct str key);
