/* result.h: the parts of a reply's result that are the same whether a local model or a remote server wrote it. */
#pragma once

#include "request/request.h"

/* Appends a tool call in OpenAI's shape to a list. A delta gives each call an `index`, and a result passes -1. */
void result_add_tool_call(struct json_object *list, struct str id, struct str name, struct str arguments,
                          int64_t index);

/* Appends a delta that goes on with the arguments of a call. */
void result_add_arguments(struct json_object *list, struct str piece, int64_t index);

/* Sets `message` for a chat, and otherwise `text`. Consumes the list of tool calls. */
void result_set_reply(struct json_object *result, bool chat, struct str content, struct str reasoning,
                      struct json_object *calls);

void result_set_usage(struct json_object *result, int64_t prompt, int64_t cached, int64_t completion);
void result_set_timings(struct json_object *result, const struct request_result *generated);
