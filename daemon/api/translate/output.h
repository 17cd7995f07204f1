/* output.h: runs a chat, and hands its reply to an API as a list of blocks, each of which opens, grows and closes
 * before the next opens. Anthropic calls them content blocks, and the Responses API output items. */
#pragma once

#include "api/translate/chat_body.h"

struct output_block {
    enum block_kind { BLOCK_REASONING, BLOCK_TEXT, BLOCK_CALL } kind;
    int64_t index;
    struct buf text;          /* all of it so far; for a call, the text of its arguments */
    struct json_object *call; /* for a call: its first delta, in OpenAI's shape */
    bool incomplete;          /* known when it closes: a limit has cut it */
};

/* An API embeds this as the first member of its own state, and sets the first four members. */
struct output {
    const struct output_hooks *hooks;
    struct exchange *exchange;
    bool stream, hides_reasoning;

    bool begun, is_open;
    bool cut;                  /* a limit has ended the reply; it is set before the last block closes */
    struct output_block block; /* the latest; it is valid while `is_open` */
    int heartbeats;            /* how many have been sent */
    struct json_object *sources;
};

struct output_hooks {
    void (*begin)(struct output *output); /* comes before any other hook */
    void (*open)(struct output *output);
    void (*grow)(struct output *output, struct str more); /* `more` is already in the block's text */
    void (*close)(struct output *output);
    void (*end)(struct output *output, struct json_object *result); /* answers the exchange */

    /* These two are called only for a stream. `fail` is as exchange.h's send_failure, and may be NULL. */
    void (*heartbeat)(struct output *output);
    void (*fail)(void *output, struct json_object *body);

    void (*done)(struct output *output); /* frees the members of the API's own state */
};

/* Makes the output the exchange's state, which then owns it even if this fails. */
MUST_USE int output_start(struct output *output, struct chat_body *body, struct err *err);

/* Adds text, which may be empty, to the open block. Opens a block of text first if none is open. */
void output_grow(struct output *output, struct str more);

/* Consumes the event, and sends it if the client asked for a stream. */
void output_send(struct output *output, struct json_object *event);
