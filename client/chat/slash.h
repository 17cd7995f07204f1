/* slash.h: the commands of a chat. */
#pragma once

#include "client/chat/message.h"

/* A slash and a word, known or not. Neither a path nor a pasted comment is one. */
bool slash_is_command(const char *text);

/* False if the command is to leave. The letter is the next message. */
bool slash_run(const struct session *session, struct user_message *message, const char *text);
