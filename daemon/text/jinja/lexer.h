/* lexer.h: source to tokens, one at a time. Comments, raw blocks and the white space around tags end here. */
#pragma once

#include "text/jinja/value.h"

enum token_kind {
    TOKEN_END,
    TOKEN_DATA,     /* what lies between tags */
    TOKEN_WORD,     /* a name or a keyword */
    TOKEN_SYMBOL,   /* an operator, a bracket, or one of {{ }} {% %} without its sign */
    TOKEN_CONSTANT, /* a number or a string */
};

struct token {
    enum token_kind kind;
    int line;
    struct str text;
    struct value constant;
};

struct lexer {
    struct run *run;
    const char *start, *at, *end; /* a NUL follows the end */
    int line;
    const char *closer; /* of the tag that is open; NULL between tags */
    int brackets;       /* a tag does not close while any is open */
};

/* Tokens point into a copy of the source that is in the run's arena. */
struct lexer lexer_start(struct run *run, struct str source);
struct token lexer_next(struct lexer *lexer);
