#include "api/library.h"

#include "checkpoint/zarr.h"
#include "sched/sched.h"
#include "sched/survey.h"
#include "store/store.h"

static void on_delta(void *call, struct json_object *delta)
{
    call_delta(call, delta);
}

static void on_done(void *call, struct json_object *result, const struct err *err)
{
    if (err)
        call_fail(call, err);
    else
        call_reply(call, result);
}

static bool is_busy(void *call, const char *key)
{
    return sched_is_busy(((struct call *)call)->services->sched, key);
}

static void unload(void *call, const char *key)
{
    sched_unload(((struct call *)call)->services->sched, key);
}

static struct surveyor surveyor_of(const struct call *call)
{
    struct device_status devices[MAX_DEVICES];
    uint64_t budget = 0;
    for (int i = sched_devices(call->services->sched, devices); i-- > 0;)
        budget += devices[i].budget;
    return (
        struct surveyor){ survey_config, survey_metadata, survey_model, zarr_list_layouts, zarr_list_chunks, budget };
}

/* The store copies what it needs of this. */
#define CALLER(call) (&(struct store_caller){ call, on_delta, on_done, is_busy, unload, surveyor_of(call) })

static void cancel_pull(void *pull)
{
    pull_cancel(pull);
}

static int start_pull(struct call *call, bool looks_only, struct err *err)
{
    struct pull_options options = { options_model(&call->options), looks_only };
    options.env = options_map(&call->options, "env");
    options.has_env = json_get(call->options.map, "env") != NULL;
    struct pull *pull = NULL;
    if (options_end(&call->options, err) < 0 ||
        store_pull(call->services->store, &options, CALLER(call), &pull, err) < 0)
        return -1;
    call->cancel = cancel_pull;
    call->work = pull;
    return 0;
}

int library_pull(struct call *call, struct err *err)
{
    return start_pull(call, false, err);
}

int library_list(struct call *call, struct err *err)
{
    return options_end(&call->options, err) < 0 ? -1 : store_list(call->services->store, CALLER(call), err);
}

int library_inspect(struct call *call, struct err *err)
{
    if (options_flag(&call->options, "remote", false))
        return start_pull(call, true, err);
    const char *model = options_model(&call->options);
    return options_end(&call->options, err) < 0 ? -1 : store_inspect(call->services->store, model, CALLER(call), err);
}

int library_remove(struct call *call, struct err *err)
{
    const char *model = options_text(&call->options, "model");
    bool force = options_flag(&call->options, "force", false);
    bool partials = options_flag(&call->options, "partials", false);
    if (partials == (model != NULL))
        options_refuse(&call->options, "give either \"model\" or \"partials\"");
    if (options_end(&call->options, err) < 0)
        return -1;
    if (model)
        return store_remove(call->services->store, model, force, CALLER(call), err);
    store_remove_partials(call->services->store, CALLER(call));
    return 0;
}

int library_tag(struct call *call, struct err *err)
{
    const char *model = options_model(&call->options);
    const char *name = options_text(&call->options, "name");
    options_require(&call->options, "name");
    return options_end(&call->options, err) < 0 ? -1 : store_tag(call->services->store, model, name, CALLER(call), err);
}

int library_df(struct call *call, struct err *err)
{
    return options_end(&call->options, err) < 0 ? -1 : store_usage(call->services->store, CALLER(call), err);
}
