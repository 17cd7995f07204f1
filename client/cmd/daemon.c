/* The verbs about the daemon and what it has loaded: ps, unload, status, version and shutdown. */
#include "client/cmd/report.h"
#include "client/launch.h"
#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/table.h"
#include "client/term/units.h"

#include <time.h>

static char *until(const struct json_object *model)
{
    double left = number_at(model, "expires_at") - (double)time(NULL);
    if (member(model, "expires_at"))
        return left > 0 ? formatted("%s from now", units_roughly(left).text) : formatted("Expiring");
    return formatted("%s", same(text_at(model, "state"), "loading")   ? "Loading..."
                           : same(text_at(model, "state"), "waiting") ? "Waiting for memory"
                           : same(text_at(model, "state"), "leaving") ? "After its requests"
                           : is_set(model, "pinned")                  ? "Forever (pinned)"
                           : integer_at(model, "active_requests") > 0 ? "In use"
                                                                      : "Forever");
}

static char *describe_experts(const struct json_object *model)
{
    double all = number_at(model, "expert_bytes"), room = number_at(model, "expert_cache_bytes");
    double hits = number_at(model, "expert_hits"), choices = hits + number_at(model, "expert_misses");
    if (room == all)
        return formatted("%s", all > 0 ? "all" : "");
    return formatted("%d%%, %d%% hits", (int)(100 * room / all), (int)(100 * hits / MAX(choices, 1)));
}

static char *describe_backend(const struct json_object *model)
{
    int64_t blocks = integer_at(model, "blocks"), on_gpu = integer_at(model, "gpu_blocks");
    if (on_gpu > 0 && on_gpu < blocks)
        return formatted("cuda+cpu (%d+%d blocks)", (int)on_gpu, (int)(blocks - on_gpu));
    bool ready = same(text_at(model, "state"), "ready");
    bool standby = same(text_at(model, "state"), "standby");
    return formatted("%s", standby || (ready ? on_gpu : integer_at(model, "vram_bytes")) > 0 ? "cuda" : "cpu");
}

static char *describe_memory(const struct json_object *model)
{
    double ram = number_at(model, "ram_bytes"), vram = number_at(model, "vram_bytes");
    const char *state = text_at(model, "state");
    if (vram > 0)
        return formatted("%s VRAM, %s RAM", units_bytes(vram).text, units_bytes(ram).text);
    bool only = same(state, "tokenizer") || same(state, "cache");
    return formatted(only ? "%s (%s only)" : same(state, "standby") ? "%s (%s)" : "%s", units_bytes(ram).text, state);
}

static void print_loaded(const struct json_object *models)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "MODEL NAME", "BACKEND", "MODE", "UNTIL", "MEMORY", "REQUESTS", "CONTEXT", "QUANTIZE", "EXPERTS");
    bool quantized = false, partial = false, limited = false;
    for (size_t i = 0; i < length_of(models); i++) {
        const struct json_object *model = item_at(models, i);
        AUTO_FREE char *end = until(model);
        AUTO_FREE char *experts = describe_experts(model);
        const char *state = text_at(model, "state");
        const char *context = text_at(model, "context_size");
        bool weightless = same(state, "tokenizer") || same(state, "cache") || same(state, "standby");
        AUTO_FREE char *memory = describe_memory(model);
        AUTO_FREE char *backend = describe_backend(model);
        table_add(table, text_at(model, "model"), backend, weightless ? state : "completion", end, memory,
                  text_at(model, "active_requests"), *context ? context : "whole", text_at(model, "quantize"), experts);
        partial |= number_at(model, "expert_cache_bytes") < number_at(model, "expert_bytes");
        limited |= *context != 0;
        quantized |= !same(text_at(model, "quantize"), "none");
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
    report_names("Unloaded", member(result, "unloaded"));
    if (length_of(member(result, "unloaded")) == 0)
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
    table_add(table, "version", text_at(info, "version"));
    table_add(table, "process", text_at(info, "pid"));
    table_add(table, "socket", text_at(info, "socket"));
    if (member(info, "http"))
        table_add(table, "http", text_at(info, "http"));
    table_add(table, "home", text_at(info, "home"));
    for (size_t i = 0; i < length_of(member(info, "devices")); i++) {
        const struct json_object *device = item_at(member(info, "devices"), i);
        AUTO_FREE char *kind =
            member(device, "threads")
                ? formatted("%s kernels, %s threads", text_at(device, "kernels"), text_at(device, "threads"))
                : formatted("%s", text_at(device, "kernels"));
        AUTO_FREE char *state =
            formatted("%s, %s of %s in use", kind, units_bytes(number_at(device, "used_bytes")).text,
                      units_bytes(number_at(device, "budget_bytes")).text);
        table_add(table, text_at(device, "name"), state);
    }
    AUTO_FREE char *unused = formatted("not used, because %s", text_at(info, "gpu_unused"));
    if (member(info, "gpu_unused"))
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
    AUTO_FREE char *socket = launch_socket();
    AUTO(json_object) *info = with_text(with_flag(copy_of(rpc->info), "running", rpc->info != NULL), "socket", socket);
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
    struct json_object *theirs = member(rpc->info, "version");
    AUTO(json_object) *versions = with(with_text(NULL, "moe", MOE_VERSION), "moed", json_object_get(theirs));
    if (call->json)
        console_json(versions);
    else
        console_print("moed %s\n", rpc->info ? text_of(theirs) : "is not running");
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
    AUTO(json_object) *result = with_flag(NULL, "stopped", rpc->info != NULL);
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
