/* call.h: one request in flight, as a method sees it, whether it came by RPC or HTTP. For the loop thread only. */
#pragma once

#include "api/options.h"

#include <uv.h>

/* Totals of the replies that local models have written since the daemon started. */
struct metrics {
    uint64_t finished, cancelled, failed;
    uint64_t prompt_tokens, cached_tokens, completion_tokens;
    double prefill_ms, decode_ms;
};

/* The parts of the daemon that methods use. */
struct services {
    uv_loop_t *loop;
    const char *home;
    struct store *store;
    struct sched *sched;
    void (*shut_down)(struct services *services);
    /* Opens HTTP on loopback unless it is on, and keeps it there. Gives a URL for this machine, to be freed. */
    int (*listen)(struct services *services, char **ret_url, struct err *err);
    const char *http_url, *http_key; /* or NULL */
    struct metrics metrics;
};

struct call {
    struct services *services;
    struct options options; /* live until the call is answered; `stream` has been read */
    bool stream;
    bool added_system_message; /* the setting `system` has been put before the client's messages */
    uint64_t client;           /* the number of its connection */
    uint64_t tenant;           /* whose caches it may use; see caller.h */

    /* A method that answers later may set these. cancel(work) runs at most once: on `cancel`, when the client leaves,
     * and at shutdown. The client has had its answer by then, but the method must still end the call as usual. */
    void (*cancel)(void *work);
    void *work;

    const struct call_transport *transport;

    /* A transport may set these, and a method may ignore them. */

    /* A streamed reply that has logprobs sends {scores: [[bytes, logprob], ...], special} before each token's text:
     * that token, and then the likeliest. `score` sends one for each token of its prompt, the first with no logprob. */
    bool wants_scores;
    bool wants_pieces;   /* the result of `tokenize` also has `pieces`, the bytes of each token */
    bool keeps_partial;  /* a cancelled reply is answered as far as it got */
    bool clamps_context; /* a context_size beyond the model's is no error, and stands for the model's */
};

struct call_transport {
    void (*delta)(struct call *call, struct json_object *delta);
    void (*end)(struct call *call, struct json_object *result, const struct err *err);
    void (*cancel)(struct call *call, uint32_t id); /* cancels another call of the same client */
    void (*accept)(struct call *call);              /* may be NULL */
};

/* Each call gets exactly one of these two, which frees it. The result is consumed; NULL is nil. */
static inline void call_reply(struct call *call, struct json_object *result)
{
    call->transport->end(call, result, NULL);
    json_object_put(result);
}

static inline void call_fail(struct call *call, const struct err *err)
{
    call->transport->end(call, NULL, err);
}

/* Reports that the request is valid, so that a transport can open a stream before the first delta. */
static inline void call_accept(struct call *call)
{
    if (call->transport->accept)
        call->transport->accept(call);
}

/* Consumes the delta, and sends it if the client asked for a stream. */
static inline void call_delta(struct call *call, struct json_object *delta)
{
    if (call->stream)
        call->transport->delta(call, delta);
    json_object_put(delta);
}

/* Sends the delta {key: value}, and consumes the value. */
static inline void call_delta_member(struct call *call, const char *key, struct json_object *value)
{
    call_delta(call, json_set(NULL, key, value));
}

/* A method returns a negative number to have its call failed with `err`. Otherwise it answers, now or later. */
typedef int method_fn(struct call *call, struct err *err);
