/* tool_format.h: the syntaxes in which models write tool calls. Each is one row of the table in tool_format.c, which
 * the chat format, the reply parser and the reply grammar all read. */
#pragma once

#include "text/chat/format.h"
#include "text/parse/calls.h"

struct reply_grammar;

struct tool_format {
    const char *name;
    unsigned detect;  /* a model has this syntax if its chat format has any of these markers. */
    unsigned implies; /* markers that such a model may write even if its template and vocabulary lack them */
    unsigned openers; /* markers that come before a call */

    /* Unless these are NULL, a call's own text starts with `prefix`, which is the marker in `detect`, and `parse` reads
     * what follows. Otherwise it is JSON. Models mix syntaxes up, so the parser accepts any row's prefix after any
     * opener. */
    const char *prefix;
    enum read_status (*parse)(struct str *rest, const struct call_rules *rules, struct message *found);

    /* Adds the calls of a reply to a grammar, from the state `from`, and returns the state after them. */
    int32_t (*grammar)(const struct reply_grammar *reply, int32_t from);
    const char *argument_tags; /* a pattern for the tags around arguments, which no value may hold; NULL for JSON */
};

/* The rows in order of precedence. The last has a `detect` of 0, and is for models that do not mark their calls. */
extern const struct tool_format tool_formats[];
extern const size_t tool_format_count;

const struct tool_format *tool_format_of(const struct chat_format *format);
