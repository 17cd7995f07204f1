/* slash.h: the commands of a chat. */
#pragma once

#include "client/chat/message.h"

/* Whether the text is a slash and a word, known or not. A path or a pasted comment is not a command. */
bool slash_is_command(const char *text);

/* Runs a command, and returns false if it ends the chat. `message` is the next one to be sent. */
bool slash_run(const struct session *session, struct user_message *message, const char *text);
