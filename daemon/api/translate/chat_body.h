/* chat_body.h: builds a body for OpenAI's Chat Completions from a request in another API's shape. The one table in
 * openai/fields.c then reads it. Each part remembers where it came from, so an error names the client's own field. */
#pragma once

#include "api/http/route.h"

struct chat_body {
    struct options given;        /* the client's body; the first error is kept in its `fault` */
    struct json_object *fields;  /* what is being built; it shares values with the client's body */
    struct json_object *sources; /* for fields_rename_param() */
};

#define AUTO_CHAT_BODY __attribute__((cleanup(chat_body_done)))

struct chat_body chat_body_of(struct json_object *given);
void chat_body_done(struct chat_body *body);

/* Sets a field and consumes the value, unless that is NULL. `source` is the client's name for it. */
void chat_body_set(struct chat_body *body, const char *field, struct json_object *value, const char *source);

/* Passes on each of the client's fields that is in a list, which ends with NULL. */
void chat_body_pass(struct chat_body *body, const char *const *names);

/* Records an `unsupported` error if the client gave this field a value other than false or an empty one. */
void chat_body_refuse(struct chat_body *body, const char *name, const char *remedy);

/* Has a model reason by the name of an effort, or for NULL as much as it does when it is merely told to. */
void chat_body_set_reasoning(struct chat_body *body, struct json_object *effort, const char *source);

/* A value in the client's body, with its path there, such as messages[1].content[0]. */
struct located {
    struct json_object *value;
    char path[96];
};

struct located located_field(const struct chat_body *body, const char *name);
struct located located_member(const struct located *map, const char *key);
struct located located_item(const struct located *list, size_t index);

/* Each records an error that begins with the value's path, unless there is an earlier one. */
void chat_body_invalid(struct chat_body *body, struct located at, const char *problem);
void chat_body_unsupported(struct chat_body *body, struct located at, const char *problem);

/* Each returns the value as that type. An error is recorded for another type, and by the first two for no value. */
struct str chat_body_str(struct chat_body *body, struct located at);
struct located chat_body_map(struct chat_body *body, struct located at);
struct located chat_body_list(struct chat_body *body, struct located at);

/* These build the messages. Each but the first adds to the last message. */
struct json_object *chat_body_add_message(struct chat_body *body, const char *role, const struct located *source);
void chat_body_add_text(struct chat_body *body, struct str text); /* a blank line sets it apart from earlier text */
void chat_body_add_reasoning(struct chat_body *body, struct str text);
void chat_body_add_image(struct chat_body *body, const char *key, struct located source); /* the key is url or data */

/* `id` may be NULL, and `arguments` an object or its text. Both are shared. */
void chat_body_add_call(struct chat_body *body, struct json_object *id, struct str name, struct json_object *arguments);

/* The last message if it has this role, and otherwise NULL. */
struct json_object *chat_body_last_message(const struct chat_body *body, const char *role);

/* Has the reply go on with the last message, if that is the assistant's and has text but no calls. */
void chat_body_continue_last(struct chat_body *body);

/* Adds a tool with the `description` and `strict` of `source`, and the schema that it has under `schema_key`. Returns
 * the tool's `function`, borrowed. */
struct json_object *chat_body_add_tool(struct chat_body *body, struct str name, const struct located *source,
                                       const char *schema_key);

/* Chooses the exchange's model, and makes the options of a method for that route of fields.h. The sources then lead
 * from the method's options to the client's fields. */
MUST_USE int chat_body_translate(struct chat_body *body, struct exchange *exchange, int route,
                                 struct json_object **ret_options, struct err *err);
