/* body.h: the JSON of requests and responses. */
#pragma once

#include "base/json.h"

enum { BODY_MAX_BYTES = 64 << 20, BODY_MAX_VALUES = 1 << 20, BODY_MAX_OBJECTS = 1 << 16, BODY_MAX_DEPTH = 60 };

/* Parses a JSON object that is within the limits above. *ret_cost is roughly the bytes that its tree takes. */
MUST_USE int body_read(struct str text, struct json_object **ret, size_t *ret_cost, struct err *err);

/* Appends a value on one line. Bytes that are not UTF-8 become U+FFFD. */
void body_write(struct buf *out, struct json_object *value);
void body_write_text(struct buf *out, struct str text);

/* Returns a value that is serialized as `json`, which must already be JSON. Consumes the text. */
struct json_object *body_fragment(char *json);
