/* message.h: a user's message as it is put together, of text and media. It says on stderr what it attaches. */
#pragma once

#include "client/chat/reply.h"

/* Set `history` or leave it NULL, and zero the rest. */
struct letter {
    struct json_object *history; /* borrowed. Its media are sent again, and so count against a request's limit */
    struct json_object *parts;
    bool has_media;
};

/* Empties it, for the next message. */
void letter_clear(struct letter *letter);
#define AUTO_LETTER __attribute__((cleanup(letter_clear)))

/* Text that stays as it is. */
void letter_add_text(struct letter *letter, const char *text, size_t size);

/* Text that the user typed. A file that it names takes the name's place, if the partner has the sense for it. */
MUST_USE int letter_add_typed(struct letter *letter, const struct partner *partner, const char *text);

/* A path, or a link for the daemon to fetch. */
MUST_USE int letter_attach(struct letter *letter, const char *name);

/* Standard input, to its end. Media are attached, and any other must be text, which is given to be freed. */
MUST_USE int letter_take_piped(struct letter *letter, char **ret_text);

/* A message's content, which is a string unless there are media. To be released. */
MUST_USE struct json_object *letter_content(const struct letter *letter);
