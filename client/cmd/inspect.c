/* moe inspect and moe show: describe a model. */
#include "client/cmd/verb.h"
#include "client/model.h"
#include "client/model_lookup.h"
#include "client/model_path.h"
#include "client/settings.h"
#include "client/term/console.h"
#include "client/term/table.h"
#include "client/term/units.h"

#include <math.h>

enum { SAMPLE_CONTEXT = 8192 };

/* Frees the text. */
static void add(struct json_object *table, const char *label, char *text)
{
    table_add(table, label, text);
    free(text);
}

static void add_list(struct json_object *table, const char *label, const struct json_object *items)
{
    for (size_t i = 0; i < json_length(items); i++)
        table_add(table, i ? "" : label, json_as_text(json_item(items, i)));
}

static void add_names(struct json_object *table, const struct json_object *model)
{
    const struct json_object *names = json_get(model, "names");
    for (size_t i = 0; i < json_length(names); i++) {
        const char *name = json_as_text(json_item(names, i)), *remote = json_text(json_get(model, "remotes"), name, "");
        add(table, i ? "" : "Names", *remote ? xformat("%s (remote: %s)", name, remote) : xstrdup(name));
    }
}

static void add_encodings(struct json_object *table, const struct json_object *model)
{
    const struct json_object *encodings = json_get(model, "encodings");
    if (json_length(encodings) == 0)
        table_add(table, "Encodings", json_text(model, "quantization", ""));
    for (size_t i = 0; i < json_length(encodings); i++) {
        const struct json_object *encoding = json_item(encodings, i);
        add(table, i ? "" : "Encodings",
            xformat("%s: %s parameters in %s", json_text(encoding, "name", ""),
                    units_count(json_number(encoding, "parameters", 0)).text,
                    units_bytes(json_number(encoding, "bytes", 0)).text));
    }
}

static void add_memory(struct json_object *table, const struct json_object *model)
{
    if (!json_get(model, "memory_bytes"))
        return;
    double tokens = fmin(SAMPLE_CONTEXT, json_number(model, "context_length", 0));
    double context =
        json_number(model, "sequence_bytes", 0) + tokens * json_number(model, "context_bytes_per_token", 0);
    add(table, "Memory", xformat("%s to load", units_bytes(json_number(model, "memory_bytes", 0)).text));
    double min = json_number(model, "least_memory_bytes", 0);
    if (min > 0 && min < json_number(model, "memory_bytes", 0))
        add(table, "", xformat("%s at the least, reading experts from the disk", units_bytes(min).text));
    add(table, "", xformat("%s more for each chat of %.0f tokens", units_bytes(context).text, tokens));
}

static void add_weights(struct json_object *table, const struct json_object *model)
{
    add(table, "Parameters",
        xformat("%s, of which %s are active", units_count(json_number(model, "parameters", 0)).text,
                units_count(json_number(model, "active_parameters", 0)).text));
    add_encodings(table, model);
    add(table, "Reads", xformat("%s for each token", units_bytes(json_number(model, "bytes_per_token", 0)).text));
    add_memory(table, model);
    add(table, "Context", xformat("%s tokens", json_as_text(json_get(model, "context_length"))));
    table_add(table, "Size", units_bytes(json_number(model, "size_bytes", 0)).text);
}

static void print_model(const struct json_object *model)
{
    AUTO(json_object) *table = table_new();
    add_names(table, model);
    if (json_get(model, "path"))
        table_add(table, "Path", json_text(model, "path", ""));
    table_add(table, "Id", model_short_id(json_text(model, "id", "")).text);
    if (json_get(model, "revision"))
        table_add(table, "Revision", json_text(model, "revision", ""));
    table_add(table, "Family", json_text(model, "architecture", ""));
    if (!json_flag(model, "weightless", false))
        add_weights(table, model);
    add_list(table, "Can do", json_get(model, "capabilities"));
    settings_describe(json_get(model, "settings"), "Setting ", table);
    table_print(table, "");
    if (json_flag(model, "needs_unpacking", false))
        console_note("Its zarr arrays are unpacked when it first runs. Matrices that prove to be MXFP4 then take about "
                     "a quarter of the memory shown here, or less.");
}

static int describe(const struct invocation *call)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *model = NULL;
    int status;
    if ((status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = json_flag(call->flags, "remote", false) ? model_inspect_remote(rpc, name, &model)
                                                          : model_lookup_call(rpc, "inspect", name, NULL, &model)))
        return status;
    if (call->json || (call->verb == &verb_inspect && !isatty(STDOUT_FILENO)))
        console_json(model);
    else
        print_model(model);
    return 0;
}

static const struct flag describe_flags[] = {
    { "remote", FLAG_SWITCH, NULL, "ask the Hub, and fetch no weights", .short_name = "-r" },
    { 0 },
};

const struct verb verb_inspect = {
    .name = "inspect",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Describe a model and the memory that it needs",
    .details = "A pipe gets JSON, which also lists the model's files.\n",
    .flags = describe_flags,
    .run = describe,
};

const struct verb verb_show = {
    .name = "show",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Describe a model as text, even in a pipe",
    .flags = describe_flags,
    .run = describe,
};
