/* The verbs about the daemon and what it has loaded: ps, unload, status, version and shutdown. */
#include "client/cmd/report.h"
#include "client/moed.h"
#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/table.h"
#include "client/term/units.h"

#include <time.h>

static char *until(const struct json_object *model)
{
    double left = json_number(model, "expires_at", 0) - (double)time(NULL);
    if (json_get(model, "expires_at"))
        return left > 0 ? xformat("%s from now", units_roughly(left).text) : xformat("Expiring");
    return xstrdup(text_equal(json_text(model, "state", ""), "loading")   ? "Loading..."
                   : text_equal(json_text(model, "state", ""), "waiting") ? "Waiting for memory"
                   : text_equal(json_text(model, "state", ""), "leaving") ? "After its requests"
                   : json_flag(model, "pinned", false)                    ? "Forever (pinned)"
                   : json_integer(model, "active_requests", 0) > 0        ? "In use"
                                                                          : "Forever");
}

static char *describe_experts(const struct json_object *model)
{
    double all = json_number(model, "expert_bytes", 0), room = json_number(model, "expert_cache_bytes", 0);
    double hits = json_number(model, "expert_hits", 0), choices = hits + json_number(model, "expert_misses", 0);
    if (room == all)
        return xstrdup(all > 0 ? "all" : "");
    return xformat("%d%%, %d%% hits", (int)(100 * room / all), (int)(100 * hits / MAX(choices, 1)));
}

static char *describe_backend(const struct json_object *model)
{
    int64_t blocks = json_integer(model, "blocks", 0), on_gpu = json_integer(model, "gpu_blocks", 0);
    if (on_gpu > 0 && on_gpu < blocks)
        return xformat("cuda+cpu (%d+%d blocks)", (int)on_gpu, (int)(blocks - on_gpu));
    bool ready = text_equal(json_text(model, "state", ""), "ready");
    bool standby = text_equal(json_text(model, "state", ""), "standby");
    return xstrdup(standby || (ready ? on_gpu : json_integer(model, "vram_bytes", 0)) > 0 ? "cuda" : "cpu");
}

static char *describe_memory(const struct json_object *model)
{
    double ram = json_number(model, "ram_bytes", 0), vram = json_number(model, "vram_bytes", 0);
    const char *state = json_text(model, "state", "");
    if (vram > 0)
        return xformat("%s VRAM, %s RAM", units_bytes(vram).text, units_bytes(ram).text);
    bool only = text_equal(state, "tokenizer") || text_equal(state, "cache");
    return xformat(only                           ? "%s (%s only)"
                   : text_equal(state, "standby") ? "%s (%s)"
                                                  : "%s",
                   units_bytes(ram).text, state);
}

static void print_loaded(const struct json_object *models)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "MODEL NAME", "BACKEND", "MODE", "UNTIL", "MEMORY", "REQUESTS", "CONTEXT", "QUANTIZE", "EXPERTS");
    bool quantized = false, partial = false, limited = false;
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *model = json_item(models, i);
        AUTO_FREE char *end = until(model);
        AUTO_FREE char *experts = describe_experts(model);
        const char *state = json_text(model, "state", "");
        const char *context = json_as_text(json_get(model, "context_size"));
        bool weightless = text_equal(state, "tokenizer") || text_equal(state, "cache") || text_equal(state, "standby");
        AUTO_FREE char *memory = describe_memory(model);
        AUTO_FREE char *backend = describe_backend(model);
        table_add(table, json_text(model, "model", ""), backend, weightless ? state : "completion", end, memory,
                  json_as_text(json_get(model, "active_requests")), *context ? context : "whole",
                  json_text(model, "quantize", ""), experts);
        partial |= json_number(model, "expert_cache_bytes", 0) < json_number(model, "expert_bytes", 0);
        limited |= *context != 0;
        quantized |= !text_equal(json_text(model, "quantize", ""), "none");
    }
    if (!partial)
        table_drop(table, "EXPERTS");
    if (!limited)
        table_drop(table, "CONTEXT");
    if (!quantized)
        table_drop(table, "QUANTIZE");
    /* Scripts count on the columns of `docker model ps`. To a person, "completion" beside a chat only misleads. */
    if (isatty(STDOUT_FILENO))
        table_drop(table, "MODE");
    table_fit(table, "BACKEND", "REQUESTS", "UNTIL", "MEMORY");
    table_print(table, "");
}

static int ps(const struct invocation *call)
{
    return report(call, "ps", print_loaded);
}

const struct verb verb_ps = { .name = "ps", .summary = "List the loaded models and their memory", .run = ps };

static void print_unloaded(const struct json_object *result)
{
    report_names("Unloaded", json_get(result, "unloaded"));
    if (json_length(json_get(result, "unloaded")) == 0)
        console_note("There was nothing to unload.");
}

static int unload(const struct invocation *call)
{
    return report_each(call, "unload", "all", print_unloaded);
}

const struct verb verb_unload = {
    .name = "unload",
    .alias = "stop",
    .operands = "MODEL...",
    .max = ANY_NUMBER,
    .summary = "Take models out of memory",
    .details = "Replies that they are writing end with an error.\n",
    .flags = (const struct flag[]){ { "all", FLAG_SWITCH, NULL, "every loaded model" }, { 0 } },
    .run = unload,
};

static void print_status(const struct json_object *info)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "version", json_text(info, "version", ""));
    table_add(table, "process", json_as_text(json_get(info, "pid")));
    table_add(table, "socket", json_text(info, "socket", ""));
    if (json_get(info, "http"))
        table_add(table, "http", json_text(info, "http", ""));
    table_add(table, "home", json_text(info, "home", ""));
    for (size_t i = 0; i < json_length(json_get(info, "devices")); i++) {
        const struct json_object *device = json_item(json_get(info, "devices"), i);
        AUTO_FREE char *kind =
            json_get(device, "threads")
                ? xformat("%s kernels, %s thread%s", json_text(device, "kernels", ""),
                          json_as_text(json_get(device, "threads")), plural_s(json_integer(device, "threads", 0)))
                : xstrdup(json_text(device, "kernels", ""));
        AUTO_FREE char *state =
            xformat("%s, %s of %s in use", kind, units_bytes(json_number(device, "used_bytes", 0)).text,
                    units_bytes(json_number(device, "budget_bytes", 0)).text);
        AUTO_FREE char *with_driver =
            xformat("%s, and %s for CUDA's context", state, units_bytes(json_number(device, "driver_bytes", 0)).text);
        table_add(table, json_text(device, "name", ""), json_get(device, "driver_bytes") ? with_driver : state);
    }
    AUTO_FREE char *unused = xformat("not used, because %s", json_text(info, "gpu_unused", ""));
    if (json_get(info, "gpu_unused"))
        table_add(table, "gpu", unused);
    console_print("moed is running\n");
    table_print(table, "  ");
}

static int show_status(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    int status = rpc_open_existing(&rpc);
    if (status)
        return status;
    AUTO_FREE char *socket = moed_socket_path();
    AUTO(json_object) *info =
        json_set_text(json_set_flag(json_copy(rpc->info), "running", rpc->info != NULL), "socket", socket);
    if (call->json)
        console_json(info);
    else if (rpc->info)
        print_status(info);
    else
        console_print("moed is not running at %s; any verb that needs it starts it\n", socket);
    return rpc->info ? rpc_check_version(rpc) : STATUS_FAILED;
}

const struct verb verb_status = {
    .name = "status",
    .summary = "Say whether the daemon is running, and how",
    .details = "The exit status is 1 if it is not.\n",
    .run = show_status,
};

static int version(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    if (!call->json)
        console_print("moe  " MOE_VERSION "\n");
    int status = rpc_open_existing(&rpc);
    if (status)
        return status;
    struct json_object *theirs = json_get(rpc->info, "version");
    AUTO(json_object) *versions = json_set(json_set_text(NULL, "moe", MOE_VERSION), "moed", json_object_get(theirs));
    if (call->json)
        console_json(versions);
    else
        console_print("moed %s\n", rpc->info ? json_as_text(theirs) : "is not running");
    if (rpc->info)
        rpc_check_version(rpc);
    return 0;
}

const struct verb verb_version = { .name = "version", .summary = "Show the versions of moe and moed", .run = version };

static int shut_down(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *nothing = NULL;
    int status = rpc_open_existing(&rpc);
    if (status ||
        (rpc->info && ((status = rpc_call(rpc, "shutdown", NULL, &nothing)) || (status = rpc_await_exit(rpc)))))
        return status;
    AUTO(json_object) *result = json_set_flag(NULL, "stopped", rpc->info != NULL);
    if (call->json)
        console_json(result);
    else
        console_print("moed %s\n", rpc->info ? "has stopped" : "is not running");
    return 0;
}

const struct verb verb_shutdown = {
    .name = "shutdown",
    .summary = "Stop the daemon",
    .details = "Its models are unloaded, and its open requests end with an error.\n",
    .run = shut_down,
};
