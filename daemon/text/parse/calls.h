/* calls.h: reads tool calls into names and arguments while they are written, in any syntax of tool_format.h. It looks
 * ahead by a bounded number of bytes, so the work is linear in the text. */
#pragma once

#include "base/json.h"
#include "text/message.h"
#include "text/parse/bare_value.h"
#include "text/tool_format.h"

/* All is borrowed. */
struct call_rules {
    const struct tool_format *format;
    const struct json_object *tools;
    struct str recipient; /* the name, if it was given apart from the text */
    size_t room;          /* for so many calls */
    bool marked;          /* a marker announced a call. If not, the text may as well be an answer in JSON */
    bool streamed;        /* a call that has begun is passed on at once, so it stays even if it proves unreadable */
};

/* Zero it, or call_reader_done() it, and set the rules to start. */
struct call_reader {
    struct call_rules rules;
    struct message found; /* only calls */
    size_t size;          /* of the text that the calls in `found` take. Any more is no part of them */

    /* The rest is the reader's own. */
    enum {
        AT_CALL,
        AT_BODY,
        IN_LIST,
        IN_OBJECT,
        AT_NAME,
        AT_ARGUMENTS,
        IN_ARGUMENTS,
        AT_KEY,
        IN_KEY,
        AT_VALUE,
        IN_VALUE,
        IN_LITERAL,
        IN_DEBRIS, /* after a streamed call has proved unreadable */
    } place;
    const struct tool_format *syntax; /* of the call that is being read */
    size_t at;                        /* how far the text has been read */
    size_t whole_count;               /* the calls that `size` covers */
    bool opened;                      /* CALL_OPEN has come, so a name may follow */
    bool closed;                      /* SECTION_CLOSE has come */
    bool listed;                      /* the object is an item of a JSON array */
    bool lined;                       /* each tag of this call has a line of its own */
    bool begun;                       /* the call that is being read is the last of `found` */
    struct buf name, key;
    const struct json_object *function;
    size_t pair_count;

    struct loose_json json;
    struct buf strict; /* what `json` has written */
    size_t passed;     /* the bytes of that before here have been added to the arguments, or are none of them */
    bool passing;      /* `json` is inside the arguments of a CALL_OBJECT */
    struct bare_value value;
    bool in_cdata;
    bool passed_closer; /* the value had a VALUE_CLOSE that did not end it */
};

/* Reads on in a text that has only grown since the last time. Returns true once nothing more belongs to the calls, as
 * is always so at TEXT_ENDS and TEXT_CUT. */
bool call_reader_resume(struct call_reader *reader, struct str text, enum text_end end);

void call_reader_done(struct call_reader *reader);
