#include "api/methods.h"

#include "api/caller.h"
#include "api/settings.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/zarr/zarr.h"
#include "engine/inspect.h"
#include "sched/sched.h"
#include "store/store.h"

enum { MIN_RATE = 10000, DEFAULT_RESULTS = 32, MAX_RESULTS = 1000, MAX_QUERY_BYTES = 200 };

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

static struct inspector inspector_of(const struct call *call)
{
    struct device_status devices[MAX_DEVICES];
    uint64_t budget = 0;
    for (int i = sched_devices(call->services->sched, devices); i-- > 0;)
        budget += devices[i].limit;
    return (struct inspector){ inspect_config,    inspect_metadata, inspect_unused_shards, inspect_model,
                               zarr_list_layouts, zarr_list_chunks, gguf_header_measure,   budget };
}

static int check_settings(struct json_object *settings, struct json_object *summary, struct err *err)
{
    return settings_check(settings, err) < 0 ? -1 : settings_check_fit(settings, summary, err);
}

/* The store copies what it needs of this. */
#define CALLER(call) \
    (&(struct store_caller){ call, on_delta, on_done, is_busy, unload, inspector_of(call), check_settings })

static void read_env(struct call *call, struct pull_options *options)
{
    options->env = options_map(&call->options, "env");
    options->has_env = json_get(call->options.map, "env") != NULL;
    options->by_owner = caller_is_owner(call->tenant);
}

static int start_pull(struct call *call, struct pull_options options, struct err *err)
{
    read_env(call, &options);
    options.login = options.query || options.imports ? NULL : options_map(&call->options, "login");
    struct progress *pull = NULL;
    if (options_end(&call->options, err) < 0 ||
        store_pull(call->services->store, &options, CALLER(call), &pull, err) < 0)
        return -1;
    call->cancel = progress_cancel;
    call->work = pull;
    return 0;
}

int store_methods_pull(struct call *call, struct err *err)
{
    struct pull_options options = { options_model(&call->options) };
    options.rate = (uint64_t)options_integer(&call->options, "limit_rate", 0, MIN_RATE, INT64_MAX);
    return start_pull(call, options, err);
}

int store_methods_search(struct call *call, struct err *err)
{
    const char *query = options_text(&call->options, "query");
    struct pull_options options = { .query = query ? query : "" };
    options.limit = (int)options_integer(&call->options, "limit", DEFAULT_RESULTS, 1, MAX_RESULTS);
    if (strlen(options.query) > MAX_QUERY_BYTES)
        options_refuse(&call->options, "query", "must be at most %d bytes", MAX_QUERY_BYTES);
    return start_pull(call, options, err);
}

int store_methods_import(struct call *call, struct err *err)
{
    struct pull_options options = { options_model(&call->options), .imports = true };
    options.from = options_text(&call->options, "from");
    return start_pull(call, options, err);
}

int store_methods_discover(struct call *call, struct err *err)
{
    struct pull_options options = { .from = options_text(&call->options, "from") };
    bool checks = options_flag(&call->options, "check", true);
    struct progress *discovery = NULL;
    read_env(call, &options);
    if (options_end(&call->options, err) < 0 ||
        store_discover(call->services->store, &options, checks, CALLER(call), &discovery, err) < 0)
        return -1;
    call->cancel = progress_cancel;
    call->work = discovery;
    return 0;
}

int store_methods_list(struct call *call, struct err *err)
{
    return options_end(&call->options, err) < 0 ? -1 : store_list(call->services->store, CALLER(call), err);
}

/* Inspects the call's model, and passes the result to `then` in place of answering the call. */
static int inspect_then(struct call *call, bool brief, typeof(on_done) *then, struct err *err)
{
    struct store_caller caller = *CALLER(call);
    caller.done = then;
    return store_inspect(call->services->store, options_model(&call->options), brief, &caller, err);
}

static void add_settings(void *context, struct json_object *model, const struct err *err)
{
    struct call *call = context;
    AUTO(json_object) *settings = NULL;
    struct err gone; /* the name may have been removed meanwhile */
    if (!err && store_settings(call->services->store, options_model(&call->options), &settings, &gone) == 0 &&
        json_object_object_length(settings) > 0)
        json_set(model, "settings", settings_redacted(TAKE(settings)));
    on_done(call, model, err);
}

int store_methods_inspect(struct call *call, struct err *err)
{
    if (options_flag(&call->options, "remote", false))
        return start_pull(call, (struct pull_options){ options_model(&call->options), .inspect_only = true }, err);
    options_model(&call->options);
    return options_end(&call->options, err) < 0 ? -1 : inspect_then(call, false, add_settings, err);
}

static int change_settings(struct call *call, struct err *err)
{
    struct options *options = &call->options;
    const char *model = options_model(options);
    struct json_object *changes = options_map(options, "settings"), *all = NULL;
    bool reset = options_flag(options, "reset", false);
    AUTO(json_object) *before = reset ? NULL : settings_of_remote(call);
    settings_complete(changes, model, before);
    if (store_configure(call->services->store, model, changes, reset, &all, err) < 0)
        return -1;
    call_reply(call, settings_redacted(all));
    return 0;
}

static void change_if_fitting(void *context, struct json_object *result, const struct err *err)
{
    struct call *call = context;
    AUTO(json_object) *model = result;
    struct err fault;
    if (err || settings_check_fit(options_map(&call->options, "settings"), model, &fault) < 0 ||
        change_settings(call, &fault) < 0)
        call_fail(call, err ? err : &fault);
}

int store_methods_configure(struct call *call, struct err *err)
{
    const char *model = options_model(&call->options);
    struct json_object *changes = options_map(&call->options, "settings");
    bool reset = options_flag(&call->options, "reset", false);
    if (options_end(&call->options, err) < 0 || settings_check(changes, err) < 0 ||
        (json_get(changes, "remote") && store_add_remote_name(call->services->store, model, err) < 0))
        return -1;
    /* A reset does not read the model, so it works for a folder that has gone. */
    bool only_resets = reset && (!changes || json_object_object_length(changes) == 0);
    return only_resets ? change_settings(call, err) : inspect_then(call, true, change_if_fitting, err);
}

int store_methods_remove(struct call *call, struct err *err)
{
    const char *model = options_text(&call->options, "model");
    bool force = options_flag(&call->options, "force", false);
    bool partials = options_flag(&call->options, "partials", false);
    bool unlisted = options_flag(&call->options, "unlisted", false);
    if ((partials || unlisted) == (model != NULL))
        options_fail(&call->options, "give either \"model\", or \"partials\" or \"unlisted\"");
    if (options_end(&call->options, err) < 0)
        return -1;
    if (model)
        return store_remove(call->services->store, model, force, CALLER(call), err);
    store_remove_leftovers(call->services->store, partials, unlisted, CALLER(call));
    return 0;
}

int store_methods_tag(struct call *call, struct err *err)
{
    const char *model = options_model(&call->options);
    const char *name = options_text(&call->options, "name");
    options_require(&call->options, "name");
    return options_end(&call->options, err) < 0 ? -1 : store_tag(call->services->store, model, name, CALLER(call), err);
}

int store_methods_df(struct call *call, struct err *err)
{
    return options_end(&call->options, err) < 0 ? -1 : store_usage(call->services->store, CALLER(call), err);
}

int store_methods_check(struct call *call, struct err *err)
{
    bool hashes = options_flag(&call->options, "verify", false);
    struct progress *check = NULL;
    if (options_end(&call->options, err) < 0 ||
        store_check(call->services->store, hashes, CALLER(call), &check, err) < 0)
        return -1;
    call->cancel = progress_cancel;
    call->work = check;
    return 0;
}
