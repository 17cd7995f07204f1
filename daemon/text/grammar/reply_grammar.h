/* reply_grammar.h: the grammar of a whole reply: where a chat format puts reasoning, the answer and tool calls. */
#pragma once

#include "text/grammar/compiler.h"
#include "text/grammar/grammar.h"

/* A tool that may be called, and rules for its arguments. */
struct tool_rules {
    struct str name;
    int32_t arguments; /* as JSON, or as pairs if the tool format has those */
    int32_t lined;     /* as tags that each have a line */
};

struct reply_grammar {
    struct terminals *terminals;
    const struct grammar_ctx *ctx;
    const struct tool_format *tool_format;
    bool may_answer;
    int32_t value; /* a rule for the answer, or 0 for free text */
    struct tool_rules *callees;
    size_t callee_count;
    bool one_call;
    bool plain_text; /* the value is text, so white space around it would change it */
};

/* Adds the rule at START, and returns the rule for the grammar's `answer`. */
int32_t reply_grammar_build(const struct reply_grammar *reply);
