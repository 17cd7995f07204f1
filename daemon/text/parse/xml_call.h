/* xml_call.h: a call in Qwen3-Coder's notation, which only looks like XML: nothing in a value is escaped. */
#pragma once

#include "text/parse/calls.h"

/* Reads what follows "<function=", to the end of the call. Unless the reply was cut, </function> may be missing. */
MUST_USE enum read_status xml_call_read(struct str *rest, const struct call_rules *rules, struct message *found);
