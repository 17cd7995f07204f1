/* repl.h: a chat in the terminal. */
#pragma once

#include "client/chat/message.h"

/* Runs until the user leaves. /set changes the session's settings. What `message` holds is sent with the first turn. */
MUST_USE int repl_run(const struct session *session, struct user_message *message);
