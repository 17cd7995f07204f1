/* moe search: models on the Hub, by a part of their name. */
#include "client/cmd/verb.h"
#include "client/model.h"
#include "client/term/console.h"
#include "client/term/table.h"

static void print_found(const struct json_object *models)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "NAME", "TASK", "DOWNLOADS", "STARS");
    for (size_t i = 0; i < length_of(models); i++) {
        const struct json_object *model = item_at(models, i);
        table_add(table, text_at(model, "name"), text_at(model, "task"), text_at(model, "downloads"),
                  text_at(model, "likes"));
    }
    table_fit(table, "STARS", "TASK", "DOWNLOADS");
    table_print(table, "");
    console_note(length_of(models) ? "`moe show --remote NAME` says whether one can run here." : "Nothing was found.");
}

static int run(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *models = NULL;
    int status = rpc_open(&rpc);
    if (status)
        return status;
    struct json_object *options = with(with_text(NULL, "query", operand(call, 0)), "env", model_hub_variables());
    with(options, "limit", json_object_get(member(call->flags, "limit")));
    console_status("Waiting for the Hub");
    status = rpc_call(rpc, "search", options, &models);
    console_clear_status();
    if (!status && call->json)
        console_json(models);
    else if (!status)
        print_found(models);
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
