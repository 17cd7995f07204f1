#include "api/methods.h"

#include "api/caller.h"

static method_fn info, listen_http, cancel, shut_down;

static const struct {
    const char *name;
    method_fn *run;
} methods[] = {
    { "info", info },
    { "pull", store_methods_pull },
    { "search", store_methods_search },
    { "discover", store_methods_discover },
    { "import", store_methods_import },
    { "list", store_methods_list },
    { "inspect", store_methods_inspect },
    { "remove", store_methods_remove },
    { "tag", store_methods_tag },
    { "configure", store_methods_configure },
    { "df", store_methods_df },
    { "check", store_methods_check },
    { "load", inference_load },
    { "unload", status_unload },
    { "ps", status_ps },
    { "tokenize", inference_tokenize },
    { "detokenize", inference_detokenize },
    { "render", inference_render },
    { "complete", inference_complete },
    { "chat", inference_chat },
    { "score", inference_score },
    { "listen", listen_http },
    { "cancel", cancel },
    { "shutdown", shut_down },
};

static int info(struct call *call, struct err *err)
{
    if (options_end(&call->options, err) < 0)
        return -1;
    struct json_object *result = json_object_new_object(), *names = json_object_new_array();
    for (size_t i = 0; i < COUNT(methods); i++)
        json_object_array_add(names, json_object_new_string(methods[i].name));
    json_set_integer(result, "protocol", MOE_PROTOCOL);
    json_set_text(result, "version", MOE_VERSION);
    json_set_integer(result, "pid", getpid());
    json_set_text(result, "home", call->services->home);
    if (call->services->http_url)
        json_set_text(result, "http", call->services->http_url);
    json_set(result, "methods", names);
    json_set(result, "devices", status_devices(call->services->sched));
    if (sched_gpu_unavailable_reason(call->services->sched))
        json_set_text(result, "gpu_unused", sched_gpu_unavailable_reason(call->services->sched));
    call_reply(call, result);
    return 0;
}

/* The key is told only to the daemon's own user, who can read it anyway. It may also admit other machines. */
static int listen_http(struct call *call, struct err *err)
{
    struct services *services = call->services;
    bool by_owner = caller_is_owner(call->tenant);
    AUTO_FREE char *url = NULL;
    if (options_end(&call->options, err) < 0)
        return -1;
    if (!by_owner && !services->http_key)
        return err_set(err, ERR_UNSUPPORTED,
                       "this daemon is another user's, so its HTTP would refuse you; ask them to set api-key-file in "
                       "its moed.conf");
    if (services->listen(services, &url, err) < 0)
        return -1;
    struct json_object *result = json_set_flag(json_set_text(NULL, "url", url), "needs_key", services->http_key);
    if (by_owner && services->http_key)
        json_set_text(result, "key", services->http_key);
    call_reply(call, result);
    return 0;
}

static int cancel(struct call *call, struct err *err)
{
    options_require(&call->options, "id");
    int64_t id = options_integer(&call->options, "id", 0, 0, UINT32_MAX);
    if (options_end(&call->options, err) < 0)
        return -1;
    call->transport->cancel(call, (uint32_t)id);
    call_reply(call, NULL);
    return 0;
}

static int shut_down(struct call *call, struct err *err)
{
    if (options_end(&call->options, err) < 0)
        return -1;
    struct services *services = call->services;
    call_reply(call, NULL);
    services->shut_down(services);
    return 0;
}

void methods_dispatch(struct call *call, struct str name)
{
    struct err err;
    size_t i = 0;
    while (i < COUNT(methods) && !str_is(name, methods[i].name))
        i++;
    call->stream = options_flag(&call->options, "stream", false);
    if (i == COUNT(methods))
        err_write(&err, ERR_UNKNOWN_METHOD, "there is no method \"%.*s\"; `info` lists them", (int)MIN(name.size, 80),
                  name.at);
    else if (methods[i].run(call, &err) == 0)
        return;
    call_fail(call, &err);
}
