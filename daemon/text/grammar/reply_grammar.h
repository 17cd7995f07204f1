/* reply_grammar.h: where a dialect puts its reasoning, its answer and its calls. */
#pragma once

#include "text/grammar/compiler.h"
#include "text/grammar/grammar.h"

/* A tool that may be called, and rules for its arguments. */
struct tool_rules {
    struct str name;
    int32_t arguments; /* as JSON, or as tags in a dialect that has those */
    int32_t lined;     /* as lined tags */
};

struct reply_grammar {
    struct terminals *terminals;
    const struct grammar_ctx *ctx;
    bool may_answer;
    int32_t value; /* a rule for the answer, or 0 for free text */
    struct tool_rules *callees;
    size_t callee_count;
    bool one_call;
    bool plain_text; /* the value is text, so white space around it would change it */
};

static inline bool has_marker(const struct grammar_ctx *ctx, enum marker marker)
{
    return ctx->format.markers & MARKER_BIT(marker);
}

/* Adds the rule at START, and returns the one for `answer`. */
int32_t reply_grammar_build(const struct reply_grammar *reply);
