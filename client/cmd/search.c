/* moe search: models on the Hub, by a part of their name. */
#include "client/cmd/report.h"
#include "client/model.h"
#include "client/term/console.h"
#include "client/term/table.h"

static void print_found(const struct json_object *models)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "NAME", "TASK", "DOWNLOADS", "STARS");
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *model = json_item(models, i);
        table_add(table, json_text(model, "name", ""), json_text(model, "task", ""),
                  json_as_text(json_get(model, "downloads")), json_as_text(json_get(model, "likes")));
    }
    table_fit(table, "STARS", "TASK", "DOWNLOADS");
    table_print(table, "");
    console_note(json_length(models) ? "`moe show --remote NAME` says whether one can run here."
                                     : "Nothing was found.");
}

static int run(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *models = NULL;
    int status = rpc_open(&rpc);
    if (status)
        return status;
    struct json_object *options =
        json_set(json_set_text(NULL, "query", operand(call, 0)), "env", model_variables(VARIABLES(HUB_VARIABLES)));
    json_set(options, "limit", json_object_get(json_get(call->flags, "limit")));
    console_status("Waiting for the Hub");
    status = rpc_call(rpc, "search", options, &models);
    console_clear_status();
    if (!status)
        report_show(call, models, print_found);
    return status;
}

const struct verb verb_search = {
    .name = "search",
    .operands = "[TEXT]",
    .max = 1,
    .summary = "Find models on Hugging Face",
    .details = "Those in safetensors or GGUF whose name holds TEXT, the most downloaded first.\n",
    .flags = (const struct flag[]){ { "limit", FLAG_INTEGER, "N", "show at most so many (32)", 1, 1000, "-n" }, { 0 } },
    .run = run,
};
