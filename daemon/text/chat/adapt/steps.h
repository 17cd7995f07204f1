/* steps.h: the steps of adapt_variables(), in its order. Each changes the probe's variables. */
#pragma once

#include "text/chat/adapt/messages.h"
#include "text/chat/probe.h"
#include "text/chat/template.h"
#include "text/tool_format.h"

/* effort.c: Sets whatever switches the template has for reasoning, from reasoning_effort and enable_thinking. */
MUST_USE int adapt_effort(const struct chat_template *template, const struct probe *probe, struct err *err);

/* tools.c: Rewrites the tools' schemas as far as the template needs. */
void adapt_tools(const struct probe *probe);

/* roles.c: Refuses a message whose role is not OpenAI's, unless the template shows it. */
MUST_USE int adapt_check_roles(const struct probe *probe, struct err *err);

/* roles.c: Gives developer and system messages a role that the template takes where they stand. */
void adapt_instructions(const struct chat_template *template, const struct probe *probe);

/* roles.c: Joins each of the assistant's answers to a message of the assistant's that follows, if the template wants
 * that. */
void adapt_answers_in_a_row(const struct probe *probe);

/* results.c: Puts each result in its call's order and gives both the same id. A medium or a result that the template
 * would not show there goes to a user's message. */
void adapt_results(const struct chat_template *template, const struct probe *probe);

/* calls.c: Puts calls in the form that the template shows. The tokenizer may be NULL. */
void adapt_calls(const struct chat_template *template, const struct tokenizer *tokenizer, const struct probe *probe);

struct call_writer {
    const struct tool_format *format; /* Granite's, or one from chat_format_unshown_calls(); NULL for a JSON list */
    size_t count;                     /* the number that the next call gets, if the syntax has one */
};

/* call_text.c: Moves a message's calls to the end of its content. */
void adapt_write_calls(struct call_writer *writer, struct json_object *message);

/* roles.c: Joins and adds messages until the user and the assistant take turns as the template wants. */
void adapt_turns(const struct probe *probe);
