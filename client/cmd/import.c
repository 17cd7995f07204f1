/* moe import: the models that other programs keep on this machine. */
#include "client/cmd/import.h"

#include "client/cmd/report.h"
#include "client/model.h"
#include "client/term/console.h"
#include "client/term/display.h"
#include "client/term/table.h"
#include "client/term/units.h"

static struct json_object *import_options(const char *from)
{
    struct json_object *options = json_set(NULL, "env", model_variables(VARIABLES(IMPORT_VARIABLES)));
    return from ? json_set_text(options, "from", from) : options;
}

static bool is_ready(const struct json_object *found)
{
    return !json_get(found, "error") && !json_flag(found, "stored", false);
}

static size_t count_ready(const struct json_object *models)
{
    size_t count = 0;
    for (size_t i = 0; i < json_length(models); i++)
        count += is_ready(json_item(models, i));
    return count;
}

void import_mention(struct rpc *rpc)
{
    AUTO(json_object) *models = NULL;
    int status = rpc_try(rpc, "discover", json_set_flag(import_options(NULL), "check", false), NULL, &models);
    size_t count = status ? 0 : count_ready(models);
    if (count)
        console_note("Other programs have %zu model%s on this machine; `moe import` shows which can run.", count,
                     plural_s(count));
}

static void add_row(struct json_object *table, const struct json_object *found)
{
    double copied = json_number(found, "copy_bytes", 0);
    const char *status = json_flag(found, "stored", false) ? "name is stored"
                         : json_get(found, "error")        ? "cannot run"
                         : copied > 0                      ? "ready to copy"
                                                           : "ready";
    bool known = !json_get(found, "error");
    table_add(table, json_text(found, "name", ""), json_text(found, "from", ""),
              json_get(found, "parameters") ? units_count(json_number(found, "parameters", 0)).text : "",
              json_text(found, "quantization", ""), json_text(found, "architecture", ""),
              known ? units_bytes(json_number(found, "size_bytes", 0)).text : "", status);
}

static void print_errors(const struct json_object *models)
{
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *found = json_item(models, i);
        if (!json_get(found, "error"))
            continue;
        AUTO_FREE char *text =
            xformat("%s: %s", json_text(found, "name", json_text(found, "from", "")), json_text(found, "error", ""));
        AUTO_FREE char *line = display_line(text);
        console_note("%s", line);
    }
}

static void print_found(const struct json_object *models)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "MODEL NAME", "FROM", "PARAMETERS", "QUANTIZATION", "ARCHITECTURE", "SIZE", "STATUS");
    for (size_t i = 0; i < json_length(models); i++)
        if (json_get(json_item(models, i), "name"))
            add_row(table, json_item(models, i));
    table_fit(table, "ARCHITECTURE", "PARAMETERS", "QUANTIZATION", "SIZE", "FROM");
    if (json_length(table) > 1)
        table_print(table, "");
    print_errors(models);
    if (count_ready(models))
        console_note("`moe import NAME` imports one, and `moe import --all` all that are ready.");
    else if (json_length(table) == 1)
        console_note("No models were found. `moe import --help` says where moe looks.");
}

static int discover(struct rpc *rpc, const char *from, struct json_object **ret)
{
    console_status("Looking for models");
    int status = rpc_call(rpc, "discover", import_options(from), ret);
    console_clear_status();
    return status;
}

/* Two programs may have one name, and the daemon then chooses between them. */
static struct json_object *ready_names(const struct json_object *models)
{
    struct json_object *names = json_object_new_array();
    for (size_t i = 0; i < json_length(models); i++) {
        const char *name = json_text(json_item(models, i), "name", "");
        if (is_ready(json_item(models, i)) && !json_has_text(names, name))
            json_object_array_add(names, json_object_new_string(name));
    }
    return names;
}

static void print_imported(const struct json_object *result)
{
    double copied = json_number(result, "copied_bytes", 0);
    console_print("%s: %s (%s)\n", json_flag(result, "up_to_date", false) ? "Up to date" : "Imported",
                  json_text(result, "name", ""), model_short_id(json_text(result, "id", "")).text);
    if (copied > 0)
        console_note("%s were copied, since the weights are in an archive, another user's or on another file system.",
                     units_bytes(copied).text);
}

/* One model's failure does not stop the others. */
static int import_each(const struct invocation *call, struct rpc *rpc, const char *from,
                       const struct json_object *names)
{
    AUTO(json_object) *results = json_object_new_array();
    int status = 0;
    for (size_t i = 0; i < json_length(names) && status != STATUS_INTERRUPTED && rpc->fd >= 0; i++) {
        AUTO(json_object) *result = NULL;
        int latest = model_import(rpc, json_as_text(json_item(names, i)), import_options(from), &result);
        status = MAX(status, latest);
        if (!latest && !call->json)
            print_imported(result);
        if (!latest)
            json_object_array_add(results, TAKE(result));
    }
    if (call->json)
        console_json(results);
    return status;
}

static int run(const struct invocation *call)
{
    const char *from = json_text(call->flags, "from", NULL);
    bool all = json_flag(call->flags, "all", false), named = json_length(call->operands) > 0;
    if (all && named)
        return verb_usage_error(call->verb, "import takes either names or --all");
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *models = NULL;
    int status;
    if ((status = rpc_open(&rpc)) || (!named && (status = discover(rpc, from, &models))))
        return status;
    if (named)
        return import_each(call, rpc, from, call->operands);
    if (!all) {
        report_show(call, models, print_found);
        return 0;
    }
    AUTO(json_object) *names = ready_names(models);
    print_errors(models);
    if (!json_length(names))
        console_note("There is nothing to import.");
    return import_each(call, rpc, from, names);
}

const struct verb verb_import = {
    .name = "import",
    .operands = "[NAME...]",
    .max = ANY_NUMBER,
    .summary = "Find the models of Ollama, LM Studio and others, and use them",
    .details = "Without a NAME, it lists them and says which can run. Weights are hard-linked\n"
               "where that is possible, and the other program's files are never changed.\n"
               "It looks in each program's usual folder, or in OLLAMA_MODELS, MODELS_PATH\n"
               "(Docker Model Runner), LMSTUDIO_HOME, LLAMA_CACHE and HF_HOME.\n",
    .flags =
        (const struct flag[]){
            { "all", FLAG_SWITCH, NULL, "import every model that is ready" },
            { "from", FLAG_CHOICE, "huggingface|ollama|docker|llama.cpp|lmstudio",
              "only huggingface, ollama, docker, llama.cpp or lmstudio" },
            { 0 },
        },
    .run = run,
};
