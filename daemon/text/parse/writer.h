/* writer.h: adds to a message what a parser finds, less the white space that only sets its parts apart, and ends the
 * content at a stop string. */
#pragma once

#include "text/parse/reply.h"

enum part { PART_CONTENT, PART_REASONING };

struct writer {
    struct reply_rules rules;
    struct message *message;
    bool over; /* nothing more is added. A parser may set it */

    struct stop_filter *filter;
    struct part_state {
        struct buf gap; /* white space that waits for text to follow it */
        bool begun;     /* the part has text */
        bool resuming;  /* any white space now follows a marker */
    } parts[2];
};

void writer_start(struct writer *writer, const struct reply_rules *rules, struct message *message);
void writer_done(struct writer *writer);

/* Text is valid UTF-8. */
void writer_add(struct writer *writer, enum part part, struct str text);
void writer_add_verbatim(struct writer *writer, struct str content);

/* Notes a marker in a part. The text after it loses its leading blank lines, and is kept apart from the text before. */
void writer_break(struct writer *writer, enum part part);

static inline size_t writer_room_for_calls(const struct writer *writer)
{
    return MAX_CALLS - writer->message->call_count;
}

/* Copies what the calls of another message have beyond the mark, and moves that. */
void writer_pass_calls(struct writer *writer, const struct message *found, struct message_mark *mark);

/* The same, once that message has all its calls. */
void writer_end_calls(struct writer *writer, const struct message *found, struct message_mark *mark);

void writer_finish(struct writer *writer);
