/* loose_json.h: JSON as models write it, to the text of strict JSON. No tree is built, so a number keeps every digit.
 *
 * It lets pass single quotes, bare keys, Python's True, False and None, trailing commas, raw control characters and
 * unknown escapes in a string, and on request brackets that were left open. */
#pragma once

#include "proto/util/str.h"

/* Arguments come back in the next request, where json_parse() must take them. */
enum { LOOSE_JSON_MAX_DEPTH = 48 };

enum read_status {
    READ_OK,
    READ_INVALID,
    READ_OPEN, /* the text ends inside a string or the like, where a marker would be mere text */
};

/* Moves past one value of valid UTF-8, and appends it. After a failure both are left anywhere. */
MUST_USE enum read_status loose_json_read(struct str *rest, bool close_brackets, struct buf *out);

/* These walk the output of loose_json_read(). Each moves past the next item or member, and is false at the end. */
bool json_text_next_item(struct str *rest, struct str *ret);
bool json_text_next_member(struct str *rest, struct str *ret_key, struct str *ret_value);

/* Appends valid UTF-8 as a JSON string. */
void json_text_quote(struct str text, struct buf *out);

/* Appends what a JSON string stands for. False for any other value. */
bool json_text_unquote(struct str value, struct buf *out);
