/* reply.h: asking a model, and showing what it says. */
#pragma once

#include "client/rpc.h"

/* A model and the way to talk to it. All is borrowed. */
struct session {
    struct rpc *rpc;
    const char *name;
    struct json_object *model; /* the result of `inspect` */
    struct json_object *settings;
    bool plain; /* completion, with no template and no memory of earlier turns */
    bool json;
};

/* Answers `prompt`, which is a message's content. A whole answer is added to `history`, a list of messages or NULL,
 * together with the prompt. After a refusal, the caller calls rpc_report(). */
MUST_USE int reply_generate(const struct session *session, struct json_object *history, struct json_object *prompt);

/* Tokens a second, from the result of `complete` or `chat`. 0 if there were none to time. */
double reply_prefill_rate(const struct json_object *result);
double reply_decode_rate(const struct json_object *result);
