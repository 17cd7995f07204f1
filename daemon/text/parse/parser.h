/* parser.h: a way of telling the parts of a reply apart. It says what it finds through a writer. */
#pragma once

#include "text/parse/writer.h"

struct parser {
    void *(*start)(struct writer *writer); /* returns the state */
    void (*free)(void *state);

    /* The markers that would mean something now. The spelling of any other is text. */
    unsigned (*expects)(const void *state);

    void (*marker)(void *state, enum marker marker);
    void (*character)(void *state, struct str character); /* or a bracketed special token: see delimiter.h */
    void (*finish)(void *state, bool cut);
};

extern const struct parser harmony_parser, tags_parser;
