/* call.h: one request in flight, as a method sees it, whatever carried it. All of this is for the loop thread. */
#pragma once

#include "api/options.h"

#include <uv.h>

/* What methods call on. */
struct services {
    uv_loop_t *loop;
    const char *home;
    struct store *store;
    struct sched *sched;
    void (*shut_down)(struct services *services);
};

struct call {
    struct services *services;
    struct options options; /* live until the call is answered; `stream` has been read */
    bool stream;
    uint64_t client; /* numbers its connection */

    /* A method that answers later may set these. cancel(work) runs at most once: on `cancel`, when the client leaves,
     * and at shutdown. The client has had its answer by then, but the method must still end the call as usual. */
    void (*cancel)(void *work);
    void *work;

    const struct call_transport *transport;
};

struct call_transport {
    void (*delta)(struct call *call, struct json_object *delta);
    void (*end)(struct call *call, struct json_object *result, const struct err *err);
    void (*cancel)(struct call *call, uint32_t id); /* another call of the same client */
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

/* Consumes the delta, and sends it if the client asked for a stream. */
static inline void call_delta(struct call *call, struct json_object *delta)
{
    if (call->stream)
        call->transport->delta(call, delta);
    json_object_put(delta);
}

/* A method returns a negative number to have its call failed with `err`. Otherwise it answers, now or later. */
typedef int method_fn(struct call *call, struct err *err);
