/* loose_json.h: JSON as models write it, to the text of strict JSON. No tree is built, so a number keeps every digit.
 *
 * It lets pass single quotes, bare keys, Python's True, False and None, trailing commas, raw control characters and
 * unknown escapes in a string, and on request brackets that were left open. */
#pragma once

#include "text/delimiter.h"

/* Arguments come back in the next request, where json_parse() must take them. */
enum { LOOSE_JSON_MAX_DEPTH = 48 };

enum read_status {
    READ_OK,
    READ_INVALID,
    READ_MORE, /* it depends on what comes next */
};

/* What follows the text that a reader is given. */
enum text_end {
    TEXT_GOES_ON,
    TEXT_AT_MARKER, /* inside a string the marker is mere text, and anywhere else the text ends */
    TEXT_ENDS,
    TEXT_CUT, /* the model had more to say, so nothing that is missing is made up for */
};

/* A value that is read as it comes. Set the first three, and zero the rest. */
struct loose_json {
    bool close_brackets;
    const char *quote; /* NULL or empty, or one more quote for strings, inside which nothing is an escape */
    /* NULL, or whether a text can follow the value. If that is a string in single quotes, no other ends it. */
    enum text_match (*can_follow)(struct str text);

    enum { JSON_AT_VALUE, JSON_AT_ITEM, JSON_AT_COLON, JSON_IN_STRING, JSON_AFTER_VALUE, JSON_DONE } place;
    int depth;
    char closers[LOOSE_JSON_MAX_DEPTH];
    bool at_key, after_comma;
    const char *string_end;
    size_t word_size; /* of the unfinished word that the text starts with, so that it is scanned only once */
};

/* Moves past one bracket, word or the like, or as much of a string as is there, and appends it. Nothing that has been
 * appended is taken back. The text is valid UTF-8, but for the special tokens of delimiter.h. */
MUST_USE enum read_status loose_json_step(struct loose_json *json, struct str *rest, enum text_end end,
                                          struct buf *out);

/* Takes steps to the end of the value. */
MUST_USE enum read_status loose_json_resume(struct loose_json *json, struct str *rest, enum text_end end,
                                            struct buf *out);

/* Moves past one whole value, and appends it. After a failure both are left anywhere. */
MUST_USE bool loose_json_read(struct str *rest, struct buf *out);

/* These walk the output of loose_json_read(). Each moves past the next item or member, and is false at the end. */
bool json_text_next_item(struct str *rest, struct str *ret);
bool json_text_next_member(struct str *rest, struct str *ret_key, struct str *ret_value);

/* Append valid UTF-8 as a JSON string, and as the inside of one. A special token is spelt out. */
void json_text_quote(struct str text, struct buf *out);
void json_text_escape(struct str text, struct buf *out);

/* Appends what a JSON string stands for. False for any other value. */
bool json_text_unquote(struct str value, struct buf *out);
