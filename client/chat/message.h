/* message.h: a user's message as it is put together, of text and media. It says on stderr what it attaches. */
#pragma once

#include "client/chat/reply.h"

/* Set `history` or leave it NULL, and zero the rest. */
struct user_message {
    struct json_object *history; /* borrowed. Its media are sent again, and so count against a request's limit */
    struct json_object *parts;
    bool has_media;
};

/* Empties it, for the next message. */
void message_clear(struct user_message *message);
#define AUTO_MESSAGE __attribute__((cleanup(message_clear)))

/* Text that stays as it is. */
void message_add_text(struct user_message *message, const char *text, size_t size);

/* Text that the user typed. A file that it names takes the name's place, if the partner has the sense for it. */
MUST_USE int message_add_typed(struct user_message *message, const struct session *session, const char *text);

/* A path, or a link for the daemon to fetch. */
MUST_USE int message_attach(struct user_message *message, const char *name);

/* Standard input, to its end. Media are attached, and any other must be text, which is given to be freed. */
MUST_USE int message_take_piped(struct user_message *message, char **ret_text);

/* A message's content, which is a string unless there are media. To be released. */
MUST_USE struct json_object *message_content(const struct user_message *message);
