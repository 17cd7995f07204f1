/* messages.h: reads and edits the messages that conversation_add_variables() has made. */
#pragma once

#include "text/jinja/jinja.h"

bool message_has_role(const struct json_object *message, const char *role);
bool message_has_content(const struct json_object *message);
void message_set_role(struct json_object *message, const char *role);

/* Takes ownership of `content`. */
struct json_object *message_new(const char *role, struct json_object *content);

/* Adds a text part to a list of parts, and takes ownership of `text`. */
void content_add_text(struct json_object *parts, struct json_object *text);

/* A new content: those of the messages from `first` to before `end` that have any, with blank lines between. */
struct json_object *messages_join_contents(struct json_object *messages, size_t first, size_t end);

/* Whether any message from `first` on has this role. */
bool messages_have_role(struct json_object *variables, size_t first, const char *role);

/* Replaces a role in the messages from `first` to before `end`. */
void messages_replace_role(struct json_object *variables, size_t first, size_t end, const char *role,
                           const char *other);

/* Adds a value as Python's json.dumps() spells it, which is what models were tuned on. */
void content_add_json(struct buf *out, struct json_object *value);
