/* anthropic.h: Anthropic's Messages API, which Claude Code speaks. */
#pragma once

#include "api/translate/chat_body.h"

extern const struct http_api ANTHROPIC_API;

route_fn messages_create, messages_count_tokens;

/* conversation.c: reads all the fields that make the prompt. Returns whether the client asked to see reasoning. */
bool messages_read_conversation(struct chat_body *body);
