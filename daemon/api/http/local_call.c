#include "api/http/local_call.h"

#include "api/methods.h"
#include "proto/util/mem.h"

struct local_call {
    struct call call;
    LIST_ENTRY(local_call) link;
    struct local_call_hooks hooks;
    void *owner; /* NULL once the call has been abandoned */
};

static void on_delta(struct call *call, struct json_object *delta)
{
    struct local_call *local_call = CONTAINER_OF(call, struct local_call, call);
    if (local_call->owner)
        local_call->hooks.delta(local_call->owner, delta);
}

static void on_end(struct call *call, struct json_object *result, const struct err *err)
{
    AUTO_FREE struct local_call *local_call = CONTAINER_OF(call, struct local_call, call);
    if (local_call->owner) {
        LIST_REMOVE(local_call, link);
        local_call->hooks.end(local_call->owner, result, err);
    }
    json_object_put(call->options.map);
}

static void on_accept(struct call *call)
{
    struct local_call *local_call = CONTAINER_OF(call, struct local_call, call);
    if (local_call->owner && local_call->hooks.accept)
        local_call->hooks.accept(local_call->owner);
}

/* No route leads to the method `cancel`. */
static const struct call_transport transport = { on_delta, on_end, .accept = on_accept };

void local_call_start(struct local_calls *local_calls, const char *method, struct json_object *options,
                      struct local_call_hooks hooks, void *owner)
{
    struct local_call *local_call = xcalloc(1, sizeof *local_call);
    local_call->call =
        (struct call){ local_calls->services, { options }, .client = local_calls->client, .transport = &transport };
    local_call->call.tenant = local_calls->tenant;
    local_call->call.wants_scores = hooks.wants_scores;
    local_call->call.keeps_partial = hooks.keeps_partial;
    local_call->call.wants_pieces = hooks.wants_pieces;
    local_call->call.clamps_context = hooks.clamps_context;
    local_call->hooks = hooks;
    local_call->owner = owner;
    LIST_INSERT_HEAD(&local_calls->each, local_call, link);
    methods_dispatch(&local_call->call, str_of(method));
}

static void stop(struct local_call *local_call)
{
    if (local_call->call.cancel)
        TAKE(local_call->call.cancel)(local_call->call.work);
}

void local_calls_stop(struct local_calls *local_calls)
{
    for (struct local_call *local_call = LIST_FIRST(&local_calls->each); local_call;) {
        bool stoppable = local_call->call.cancel != NULL;
        stop(local_call); /* this may end the call, and through its hook the others */
        local_call = stoppable ? LIST_FIRST(&local_calls->each) : LIST_NEXT(local_call, link);
    }
}

void local_calls_abandon(struct local_calls *local_calls)
{
    for (struct local_call *local_call; (local_call = LIST_FIRST(&local_calls->each));) {
        LIST_REMOVE(local_call, link);
        local_call->owner = NULL;
        local_call->call.keeps_partial = false;
        stop(local_call);
    }
}
