/* import.h: JSON to values. */
#pragma once

#include "text/jinja/value.h"

/* Strings are borrowed from the tree, and are `literal` unless jinja_trusted_string() made them. */
struct value import_json(struct run *run, struct json_object *json, bool literal);

/* If any of the text is literal, so are all the strings. */
struct value import_json_text(struct run *run, struct text text);
