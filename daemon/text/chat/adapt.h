/* adapt.h: the one place where a conversation is reshaped. It makes up for what a template would drop, move or refuse
 * of one in OpenAI's shapes. What the template can render is left alone, and each message stays where it stands, so
 * that the prompt of a longer conversation begins as that of the shorter did. */
#pragma once

#include "text/chat/template.h"
#include "text/jinja/jinja.h"

/* Changes what conversation_add_variables() has made, and none of the input that it shares. `parsed` is the variant of
 * the template that will render it. The tokenizer may be NULL. */
MUST_USE int adapt_variables(const struct chat_template *template, const struct jinja *parsed,
                             const struct tokenizer *tokenizer, struct json_object *variables, struct err *err);

/* For a server whose template is unknown: a new list, in which each `developer` message is a `system` one. */
struct json_object *adapt_for_remote(struct json_object *messages);
