/* choices.h: runs the choices of one completion side by side, and answers with them in OpenAI's shapes. */
#pragma once

#include "api/http/exchange.h"

struct completion_plan {
    bool chat, stream, include_usage, include_reasoning, echo;
    int n;                       /* choices for each prompt */
    struct json_object *options; /* the method's options, except `prompt` */
    struct json_object *prompts; /* a list, or NULL for a chat */
    struct json_object *sources; /* the result of fields_translate() */
};

/* Borrows the plan, whose owner must release its JSON trees in this turn of the loop. Replaces the exchange's state. */
void choices_start(struct exchange *exchange, const struct completion_plan *plan);
