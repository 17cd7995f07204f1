/* repl.h: a chat in the terminal. */
#pragma once

#include "client/chat/message.h"

/* Runs until the user leaves. /set changes the partner's settings. What the letter holds goes with the first message.
 */
MUST_USE int repl_run(const struct session *session, struct user_message *message);
