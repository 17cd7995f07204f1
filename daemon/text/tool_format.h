/* tool_format.h: describes a syntax of tool calls, for the call reader and the reply grammar. Most descriptions are
 * learnt from the model's template (chat/learn.h), and the rest are rows in tool_format.c. Calls are written
 *
 *     section_open  CALL  separator  CALL ...  section_close
 *     CALL = call_open  NAME  name_close  ARGUMENTS  call_close
 *
 * In CALL_OBJECT, one JSON object takes the place of NAME, name_close and ARGUMENTS. */
#pragma once

#include "text/delimiter.h"

enum call_shape {
    CALL_OBJECT,   /* {"name": NAME, "arguments": ARGUMENTS} */
    CALL_JSON,     /* ARGUMENTS is a JSON object */
    CALL_TAGS,     /* ARGUMENTS is key_open KEY key_close VALUE value_close for each, and a string has no quotes */
    CALL_KEYWORDS, /* ARGUMENTS is KEY=VALUE, KEY=VALUE, as in Python */
};

enum delimiter {
    SECTION_OPEN,
    SECTION_CLOSE,
    CALL_OPEN,
    CALL_CLOSE,
    CALL_SEPARATOR,
    NAME_CLOSE,
    KEY_OPEN,
    KEY_CLOSE,
    STRING_KEY_CLOSE, /* if set, it takes the place of KEY_CLOSE before a string, so the syntax tells the type */
    VALUE_CLOSE,
    STRING_QUOTE, /* if set, JSON's strings stand between two of these with no escapes, and its keys are bare */
    /* The keys of a CALL_OBJECT, in their quotes. Without NAME_KEY, the name is the key of the arguments. */
    NAME_KEY,
    ARGUMENTS_KEY,
    ID_KEY,
    DELIMITER_COUNT,
};

#define CDATA_OPEN "<![CDATA["
#define CDATA_CLOSE "]]>"

struct tool_format {
    enum call_shape shape;
    char delimiters[DELIMITER_COUNT][DELIMITER_SIZE];
    bool listed; /* the objects of CALL_OBJECT are the items of a JSON array */
    bool single; /* a reply has at most one call */
    bool lined;  /* if a newline follows NAME_CLOSE, each tag has a line of its own */
    bool cdata;  /* a VALUE may be wrapped in <![CDATA[ and ]]> */

    /* Only the common formats have these, which are sets of markers (chat/format.h). */
    unsigned detect;  /* a model has this syntax if its chat format has any of these */
    unsigned implies; /* such a model may write these even if its template and vocabulary lack them */
    unsigned openers; /* any one of these comes before the calls' own text */
};

/* The formats that are told by their markers, in order of precedence. Models mix them up, so a model with one may write
 * any. The last is for models that do not mark their calls. */
enum { FORMAT_HARMONY, FORMAT_QWEN3_CODER, FORMAT_GRANITE, FORMAT_HERMES, FORMAT_LLAMA, COMMON_FORMAT_COUNT };
extern const struct tool_format common_tool_formats[COMMON_FORMAT_COUNT];

/* The formats that cannot be learnt from a template. The list ends with a NULL `sign`. */
struct listed_tool_format {
    const char *sign; /* a text in the template, or a token of the vocabulary */
    struct tool_format format;
};
extern const struct listed_tool_format listed_tool_formats[];

static inline bool tool_format_has_pairs(const struct tool_format *format)
{
    return format->shape == CALL_TAGS || format->shape == CALL_KEYWORDS;
}
