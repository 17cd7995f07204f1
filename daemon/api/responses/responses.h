/* responses.h: OpenAI's Responses API, which Codex speaks. Nothing is stored, so each request has its whole history. */
#pragma once

#include "api/translate/chat_body.h"

route_fn responses_create;

/* input.c: reads `instructions` and `input` as messages. */
void responses_read_input(struct chat_body *body);

/* tools.c. A model knows only functions with plain names. So a tool in a namespace is shown as NAMESPACE__NAME, and a
 * custom tool as a function whose one parameter is the string `input`. */

/* Reads the tools and `tool_choice`. Returns a map from each name that the model may write to {name, namespace, type}.
 */
struct json_object *responses_read_tools(struct chat_body *body);

/* Returns the name by which the model knows a tool, to be freed. `item` has its `name`, and may have a `namespace`. */
char *responses_tool_name(struct chat_body *body, const struct located *item);

/* custom_input.c: takes a custom tool's input out of the arguments of its function while those are written. */
struct custom_input {
    struct buf text;
    size_t read; /* the bytes of the arguments that have been taken into account */
};

/* Adds to the input what `arguments`, which only grow, now reveal. With `complete`, they will not grow again. */
void custom_input_update(struct custom_input *input, struct str arguments, bool complete);
