/* adapt.h: makes up for what a template cannot render of a conversation in OpenAI's shapes, so that any reply can be
 * sent back as it came. What the template can render is left alone. */
#pragma once

#include "text/chat.h"

/* Changes what conversation_add_variables() has made, and none of the input that it shares. */
MUST_USE int adapt_variables(const struct chat_template *template, struct json_object *variables, struct err *err);
