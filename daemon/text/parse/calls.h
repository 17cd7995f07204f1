/* calls.h: reads the text of tool calls, in any syntax of tool_format.h, into names and arguments. */
#pragma once

#include "base/json.h"
#include "text/message.h"
#include "text/parse/loose_json.h"

struct call_rules {
    const struct json_object *tools;
    bool marked; /* a marker announced a call. If not, the text may as well be an answer in JSON */
    bool cut;    /* the model had more to say, so nothing that is missing is made up for */
};

enum call_state { CALL_POSSIBLE, CALL_ABSENT, CALL_PRESENT };

/* Whether a text that starts so is a call. */
enum call_state calls_detect(struct str start, bool marked);

/* Adds to `found` the calls that the text starts with, and moves past them. READ_OK is for at least one. */
MUST_USE enum read_status calls_read(struct str *rest, const struct call_rules *rules, struct message *found);

/* Adds a call whose name was given apart. The text must be its arguments in JSON, or blank. */
MUST_USE bool calls_read_arguments(struct str name, struct str text, const struct call_rules *rules,
                                   struct message *found);

/* Adds a call with arguments in strict JSON. A call of a tool that was not offered is added only if it is surely a
 * call, so that the model learns from the client's refusal. */
MUST_USE bool calls_add(struct str name, struct str arguments, const struct call_rules *rules, struct message *found);

/* xml_call.c: Reads what follows "<function=", to the end of the call. Nothing in a value is escaped. Unless the reply
 * was cut, </function> may be missing. */
MUST_USE enum read_status xml_call_read(struct str *rest, const struct call_rules *rules, struct message *found);
