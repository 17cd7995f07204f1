/* slash.h: the commands of a chat. */
#pragma once

#include "client/answer.h"

/* A slash and a word, known or not. Neither a path nor a pasted comment is one. */
bool slash_is_command(const char *text);

/* False if the command is to leave. */
bool slash_obey(const struct partner *partner, struct json_object *history, const char *text);
