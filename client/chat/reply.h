/* reply.h: sends a prompt to a model, and streams the reply to the terminal. */
#pragma once

#include "client/rpc.h"

/* A model and the way to talk to it. All members are borrowed. */
struct session {
    struct rpc *rpc;
    const char *name;
    struct json_object *model; /* the result of `inspect` */
    struct json_object *settings;
    bool plain; /* completion, with no template and no memory of earlier turns */
    bool json;
};

/* Generates the reply to `prompt`, which is a message's content. A complete reply is appended to `history`, a list of
 * messages or NULL, together with the prompt. If the daemon refuses, the caller calls rpc_report(). */
MUST_USE int reply_generate(const struct session *session, struct json_object *history, struct json_object *prompt);

/* Tokens a second, from the result of `complete` or `chat`. 0 if there were none to time. */
double reply_prefill_rate(const struct json_object *result);
double reply_decode_rate(const struct json_object *result);
