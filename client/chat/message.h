/* message.h: builds a user's message from text and media, and says on stderr what it attaches. */
#pragma once

#include "client/chat/reply.h"

/* Set `history` or leave it NULL, and zero the rest. */
struct user_message {
    struct json_object *history; /* borrowed. Its media are sent again, and so count against a request's limit */
    struct json_object *parts;
    bool has_media;
};

/* Empties the message, so that the next can be built. */
void message_clear(struct user_message *message);
#define AUTO_MESSAGE __attribute__((cleanup(message_clear)))

/* Adds text without looking for file names in it. */
void message_add_text(struct user_message *message, const char *text, size_t size);

/* Adds text that the user typed. A file that it names replaces the name, if the model takes that medium. */
MUST_USE int message_add_typed(struct user_message *message, const struct session *session, const char *text);

/* Attaches a path, or a link for the daemon to fetch. */
MUST_USE int message_attach(struct user_message *message, const char *name);

/* Reads all of standard input. Media are attached. Anything else must be text, which the caller gets and frees. */
MUST_USE int message_take_piped(struct user_message *message, char **ret_text);

/* Returns the content, which is a string unless there are media. The caller releases it. */
MUST_USE struct json_object *message_content(const struct user_message *message);
