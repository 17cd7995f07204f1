#include "api/http/local_call.h"

#include "api/methods.h"
#include "base/mem.h"

struct errand {
    struct call call;
    LIST_ENTRY(errand) link;
    struct errand_hooks hooks;
    void *owner; /* NULL once it has been abandoned */
};

static void on_delta(struct call *call, struct json_object *delta)
{
    struct errand *errand = CONTAINER_OF(call, struct errand, call);
    if (errand->owner)
        errand->hooks.delta(errand->owner, delta);
}

static void on_end(struct call *call, struct json_object *result, const struct err *err)
{
    AUTO_FREE struct errand *errand = CONTAINER_OF(call, struct errand, call);
    if (errand->owner) {
        LIST_REMOVE(errand, link);
        errand->hooks.end(errand->owner, result, err);
    }
    json_object_put(call->options.map);
}

static void on_accept(struct call *call)
{
    struct errand *errand = CONTAINER_OF(call, struct errand, call);
    if (errand->owner && errand->hooks.accept)
        errand->hooks.accept(errand->owner);
}

/* No route leads to the method `cancel`. */
static const struct call_transport transport = { on_delta, on_end, .accept = on_accept };

void errand_start(struct errands *errands, const char *method, struct json_object *options, struct errand_hooks hooks,
                  void *owner)
{
    struct errand *errand = xcalloc(1, sizeof *errand);
    errand->call = (struct call){ errands->services, { options }, .client = errands->client, .transport = &transport };
    errand->call.tenant = errands->tenant;
    errand->call.wants_scores = hooks.wants_scores;
    errand->call.keeps_partial = hooks.keeps_partial;
    errand->hooks = hooks;
    errand->owner = owner;
    LIST_INSERT_HEAD(&errands->each, errand, link);
    methods_dispatch(&errand->call, str_of(method));
}

static void stop(struct errand *errand)
{
    if (errand->call.cancel)
        TAKE(errand->call.cancel)(errand->call.work);
}

void errands_stop(struct errands *errands)
{
    for (struct errand *errand = LIST_FIRST(&errands->each); errand;) {
        bool stoppable = errand->call.cancel != NULL;
        stop(errand); /* which may end it, and through its hook the others */
        errand = stoppable ? LIST_FIRST(&errands->each) : LIST_NEXT(errand, link);
    }
}

void errands_abandon(struct errands *errands)
{
    for (struct errand *errand; (errand = LIST_FIRST(&errands->each));) {
        LIST_REMOVE(errand, link);
        errand->owner = NULL;
        errand->call.keeps_partial = false;
        stop(errand);
    }
}
