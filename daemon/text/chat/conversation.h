/* conversation.h: a request in OpenAI's shapes, checked and turned into the variables that a chat template expects. */
#pragma once

#include "text/chat/template.h"

/* Adds `messages`, `tools`, `documents`, `add_generation_prompt` and the caller's own variables to an object, which
 * then shares parts of the input. A fault is named by its place, such as messages[2].content. */
MUST_USE int conversation_add_variables(const struct chat_input *input, struct json_object *variables, struct err *err);

/* Gives the empty string to each message in those variables that has no content. Returns whether there was one. */
bool conversation_fill_content(struct json_object *variables);

/* An image, a video or an audio clip in a message, from which it borrows. */
struct media_part {
    enum medium medium;
    struct str url, data; /* one is set */
    size_t message, index;
    struct str filename;
    double fps; /* the frames to take from each second of a video; 0 if it is not given, and -1 if it is unusable */
    const char *spelling; /* NULL, or text of the template's own that it is to be shown as */

    /* A medium from an earlier turn or from a tool comes back with every request, so to refuse it would end the
     * conversation. If it cannot be used, it gets a reason for the model to read, and is left out. */
    bool is_history;
    const char *omitted_since;
};

struct media_parts {
    struct media_part *each;
    size_t count, capacity;
};

/* Lists the well-formed media parts of the messages, in order. Free `each`. */
struct media_parts conversation_find_media(const struct json_object *messages);

/* Returns a new list of the messages, in which a note stands for each part that has `omitted_since`. Those parts are
 * taken out of `media`. */
struct json_object *conversation_omit_media(struct json_object *messages, struct media_parts *media);

/* continuation.c: Tags the last of the messages that conversation_add_variables() has made. As in transformers, the
 * rendered prompt is then cut at the tag. *ret says where the reply will begin. */
MUST_USE int continuation_tag(struct json_object *variables, enum continuation asked, enum continued *ret,
                              struct err *err);

MUST_USE int continuation_cut(struct chat_prompt *prompt, struct err *err);
