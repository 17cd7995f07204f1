/* learn.h: learns how a model writes calls and reasoning, from what its template makes of known ones. */
#pragma once

#include "text/chat/format.h"

enum learnt {
    LEARNT_NOTHING,    /* the template shows no call */
    LEARNT_COMMON,     /* the chat format reads its calls as it is */
    LEARNT_OWN,        /* they have a syntax of their own */
    LEARNT_UNREADABLE, /* they have one that no tool_format describes */
    LEARNT_REFUSAL,    /* the template takes an answer, but fails on a call */
};

/* `format` is what is known so far, with no special tokens. A description is returned, with LEARNT_OWN, only if the
 * reply parser reads the template's calls back by it. `variables` are the request's chat_template_kwargs, or NULL. */
enum learnt learn_calls(const struct chat_template *template, struct json_object *variables,
                        const struct chat_format *format, struct tool_format *ret);

/* Whether the template shows the model its tools. */
bool learn_shows_tools(const struct chat_template *template);

/* Appends what the template writes between an assistant's reasoning and its answer, if it shows both. */
void learn_reasoning_end(const struct chat_template *template, struct buf *out);
