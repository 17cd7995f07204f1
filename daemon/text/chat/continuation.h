/* continuation.h: a prompt that ends inside the last message, so that the reply goes on with it. As in transformers, a
 * tag is put after that message's text, and the rendered prompt is cut at the tag. */
#pragma once

#include "text/chat/template.h"

/* Tags the last of the messages that conversation_add_variables() has made. *ret says where the reply will begin. */
MUST_USE int continuation_tag(struct json_object *variables, enum continuation asked, enum continued *ret,
                              struct err *err);

MUST_USE int continuation_cut(struct chat_prompt *prompt, struct err *err);
