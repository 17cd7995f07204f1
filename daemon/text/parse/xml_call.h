/* xml_call.h: a call in Qwen3-Coder's notation, which only looks like XML: nothing in a value is escaped. */
#pragma once

#include "base/json.h"
#include "text/parse/loose_json.h"

#define XML_FUNCTION "<function="

/* Moves from after XML_FUNCTION past the end of the call, and appends its arguments as a JSON object. Unless it was
 * `cut`, the end of the text will do for </function>. The name is a part of the text. */
MUST_USE enum read_status xml_call_read(struct str *rest, const struct json_object *tools, bool cut,
                                        struct str *ret_name, struct buf *arguments);
