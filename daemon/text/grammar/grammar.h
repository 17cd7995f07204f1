/* grammar.h: all the replies that meet a request's constraints, as a pushdown automaton (a "machine") over bytes and
 * special tokens. docs/constraints.md has the rules. Immutable once compiled. */
#pragma once

#include "text/chat/format.h"

/* The deepest nesting of arrays and objects in a value. With a call around it, the reply parser can still read that. */
enum { GRAMMAR_MAX_NESTING = 32 };

enum tool_choice { TOOL_CHOICE_AUTO, TOOL_CHOICE_REQUIRED, TOOL_CHOICE_NAMED };

/* What a request asks of its reply. All is borrowed, and zeroes ask nothing. */
struct constraints {
    bool formatted;             /* the answer is one value */
    struct json_object *schema; /* the answer's schema; NULL for any object */
    bool plain_text;            /* the value is a string, written with no quotes and no white space around it */
    enum tool_choice tool_choice;
    const char *function; /* for TOOL_CHOICE_NAMED */
    bool one_call;
};

/* The model and the prompt that a grammar is for. All is borrowed, and the tools have been checked. */
struct grammar_ctx {
    const struct tokenizer *tokenizer;
    struct chat_format format;
    enum reply_start start;
    struct json_object *tools;
    const atomic_bool *cancelled; /* may be NULL */
};

struct grammar;

/* *ret is NULL if any reply will do. It takes up to about a second, so it is for a worker. */
MUST_USE int grammar_compile(const struct constraints *constraints, const struct grammar_ctx *ctx, struct grammar **ret,
                             struct err *err);
void grammar_free(struct grammar *grammar); /* accepts NULL */
DEFINE_AUTO(grammar, grammar_free);
