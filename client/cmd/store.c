/* The verbs about stored models: pull, list, tag, rm and df. */
#include "client/cmd/import.h"
#include "client/cmd/report.h"
#include "client/cmd/verb.h"
#include "client/model.h"
#include "client/model_lookup.h"
#include "client/model_path.h"
#include "client/term/console.h"
#include "client/term/table.h"
#include "client/term/units.h"

#include <errno.h>
#include <time.h>

enum { MAX_PARTIALS = 20 }; /* rows of `df` */

static int pull(const struct invocation *call)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *result = NULL;
    int status;
    if ((status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = model_pull(rpc, name, json_integer(call->flags, "limit_rate", 0), &result)))
        return status;
    if (call->json)
        console_json(result);
    else
        console_print("%s: %s (%s)\n", json_flag(result, "up_to_date", false) ? "Up to date" : "Pulled",
                      json_text(result, "name", ""), model_short_id(json_text(result, "id", "")).text);
    return 0;
}

const struct verb verb_pull = {
    .name = "pull",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Download a model from Hugging Face or a registry, or its newest revision",
    .details = "A pull that was stopped resumes. A gated model needs HF_TOKEN.\n"
               "hf.co/ORG/NAME:Q4_K_M picks one quantization of a GGUF repository.\n"
               "ai/NAME:TAG is on Docker Hub, oci://HOST/NAME:TAG in any OCI registry, and\n"
               "ollama://NAME:TAG in Ollama's. A private one needs `docker login`.\n",
    .flags =
        (const struct flag[]){
            { "limit-rate", FLAG_SIZE, "SIZE", "at most so many bytes a second, as 500K or 2M", 10000, 1e15 },
            { 0 },
        },
    .run = pull,
};

static bool is_gone(const struct json_object *model)
{
    return json_get(model, "path") && access(json_text(model, "path", ""), F_OK) < 0 &&
           (errno == ENOENT || errno == ENOTDIR);
}

static void add_model_row(struct json_object *table, const char *name, const struct json_object *model)
{
    AUTO_FREE char *created =
        xformat("%s ago", units_roughly((double)time(NULL) - json_number(model, "created", 0)).text);
    const char *gone = path_is_gguf(json_text(model, "path", "")) ? "file gone" : "folder gone";
    const char *remote = json_text(json_get(model, "remotes"), name, "");
    table_add(table, name,
              json_flag(model, "weightless", false) ? "" : units_count(json_number(model, "parameters", 0)).text,
              json_text(model, "quantization", ""), *remote ? "remote" : json_text(model, "architecture", ""),
              model_short_id(json_text(model, "id", "")).text, created, json_as_text(json_get(model, "context_length")),
              is_gone(model) ? gone : units_bytes(json_number(model, "size_bytes", 0)).text, *remote ? remote : NULL);
}

static int by_first_cell(const void *a, const void *b)
{
    return strcasecmp(json_as_text(json_item(*(struct json_object *const *)a, 0)),
                      json_as_text(json_item(*(struct json_object *const *)b, 0)));
}

static void print_models(const struct json_object *models)
{
    AUTO(json_object) *rows = table_new();
    bool any_remote = false;
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *model = json_item(models, i), *names = json_get(model, "names");
        if (json_length(names) == 0)
            add_model_row(rows, "<none>", model);
        for (size_t j = 0; j < json_length(names); j++)
            add_model_row(rows, json_as_text(json_item(names, j)), model);
        any_remote |= json_get(model, "remotes") != NULL;
    }
    json_object_array_sort(rows, by_first_cell);

    AUTO(json_object) *table = table_new();
    table_add(table, "MODEL NAME", "PARAMETERS", "QUANTIZATION", "ARCHITECTURE", "MODEL ID", "CREATED", "CONTEXT",
              "SIZE", "REMOTE");
    for (size_t i = 0; i < json_length(rows); i++)
        json_object_array_add(table, json_object_get(json_item(rows, i)));
    if (!any_remote)
        table_drop(table, "REMOTE");
    table_fit(table, "CREATED", "ARCHITECTURE", "MODEL ID", "QUANTIZATION", "CONTEXT", "PARAMETERS", "SIZE");
    table_print(table, "");
}

static int list(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *models = NULL;
    int status;
    if ((status = rpc_open(&rpc)) || (status = rpc_call(rpc, "list", NULL, &models)))
        return status;
    bool is_empty = json_length(models) == 0, quiet = json_flag(call->flags, "quiet", false);
    if (json_length(call->operands))
        model_lookup_filter(models, operand(call, 0));
    if (call->json)
        console_json(models);
    else if (!quiet)
        print_models(models);
    else
        for (size_t i = 0; i < json_length(models); i++)
            console_print("%s\n", model_short_id(json_text(json_item(models, i), "id", "")).text);
    if (is_empty && !call->json && !quiet)
        import_mention(rpc);
    return 0;
}

const struct verb verb_list = {
    .name = "list",
    .alias = "ls",
    .operands = "[TEXT]",
    .max = 1,
    .summary = "List the stored models",
    .details = "With TEXT, only the names that hold it.\n",
    .flags = (const struct flag[]){ { "quiet", FLAG_SWITCH, NULL, "print only the ids", .short_name = "-q" }, { 0 } },
    .run = list,
};

static void warn_of_moved_tag(const struct json_object *models_before, const struct json_object *tagged)
{
    const struct json_object *loser = model_lookup_exact(models_before, json_text(tagged, "name", ""));
    const char *name = json_text(tagged, "name", ""), *was_remote = NULL;
    if (json_get(loser, "remotes")) {
        json_object_object_foreach (json_get(loser, "remotes"), each, address)
            was_remote = strcasecmp(each, name) == 0 ? json_as_text(address) : was_remote;
    }
    if (json_get(tagged, "remote"))
        console_note("%s is remote: its prompts go to %s.", name, json_text(tagged, "remote", ""));
    else if (was_remote)
        console_note("%s is no longer remote, and its prompts do not go to %s.", name, was_remote);
    if (loser && !json_flag(loser, "weightless", false) &&
        !text_equal(json_text(loser, "id", ""), json_text(tagged, "id", "")))
        console_note("Took the name %s from %s, whose files are kept.", name,
                     json_get(loser, "path") ? json_text(loser, "path", "")
                                             : model_short_id(json_text(loser, "id", "")).text);
}

static int tag(const struct invocation *call)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *models = NULL;
    AUTO(json_object) *result = NULL;
    int status;
    if ((status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = rpc_call(rpc, "list", NULL, &models)) ||
        (status = model_lookup_call(rpc, "tag", name, json_set_text(NULL, "name", operand(call, 1)), &result)))
        return status;
    warn_of_moved_tag(models, result);
    if (call->json)
        console_json(result);
    else
        console_print("Tagged: %s (%s)\n", json_text(result, "name", ""),
                      model_short_id(json_text(result, "id", "")).text);
    return 0;
}

const struct verb verb_tag = {
    .name = "tag",
    .operands = "MODEL NAME",
    .min = 2,
    .max = 2,
    .summary = "Give a model, a folder or a GGUF file another name",
    .run = tag,
};

static int rm(const struct invocation *call)
{
    return report_each(call, "remove", json_flag(call->flags, "unlisted", false) ? "unlisted" : "partials",
                       report_removal);
}

const struct verb verb_rm = {
    .name = "rm",
    .operands = "MODEL...",
    .max = ANY_NUMBER,
    .summary = "Remove models",
    .details = "A model's files go with its last name. A folder or GGUF file of yours is never\n"
               "deleted, but moed's unpacked copy of a folder is, and so are its cached prompts.\n",
    .flags =
        (const struct flag[]){
            { "force", FLAG_SWITCH, NULL, "even one in use, or an id with several names", .short_name = "-f" },
            { "partials", FLAG_SWITCH, NULL, "remove unfinished downloads and stale copies instead" },
            { "unlisted", FLAG_SWITCH, NULL, "remove stored files that no model lists instead" },
            { 0 },
        },
    .run = rm,
};

static void print_partials(const struct json_object *partials)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "UNFINISHED", "FILE", "DONE", "SIZE");
    for (size_t i = 0; i < MIN(json_length(partials), MAX_PARTIALS); i++) {
        const struct json_object *partial = json_item(partials, i);
        table_add(table, json_text(partial, "model", ""), json_text(partial, "file", ""),
                  units_bytes(json_number(partial, "done_bytes", 0)).text,
                  units_bytes(json_number(partial, "total_bytes", 0)).text);
    }
    console_print("\n");
    table_print(table, "");
    if (json_length(partials) > MAX_PARTIALS)
        console_print("and %zu more files\n", json_length(partials) - MAX_PARTIALS);
    console_note("`moe pull` resumes an unfinished download, and `moe rm --partials` removes them.");
}

static void print_unpacked(const struct json_object *copies)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "UNPACKED COPY OF", "SIZE");
    for (size_t i = 0; i < json_length(copies); i++)
        table_add(table, json_text(json_item(copies, i), "model", ""),
                  units_bytes(json_number(json_item(copies, i), "size_bytes", 0)).text);
    console_print("\n");
    table_print(table, "");
}

static void print_usage(const struct json_object *usage)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "TYPE", "SIZE");
    table_add(table, "Models", units_bytes(json_number(usage, "models_bytes", 0)).text);
    table_add(table, "Unfinished downloads", units_bytes(json_number(usage, "partial_bytes", 0)).text);
    if (json_length(json_get(usage, "unpacked")))
        table_add(table, "Unpacked copies", units_bytes(json_number(usage, "unpacked_bytes", 0)).text);
    if (json_get(usage, "prompt_cache_bytes"))
        table_add(table, "Prompt cache", units_bytes(json_number(usage, "prompt_cache_bytes", 0)).text);
    if (json_get(usage, "unlisted_bytes"))
        table_add(table, "Files that no model lists", units_bytes(json_number(usage, "unlisted_bytes", 0)).text);
    if (json_get(usage, "free_bytes"))
        table_add(table, "Free on the disk", units_bytes(json_number(usage, "free_bytes", 0)).text);
    table_print(table, "");
    if (json_length(json_get(usage, "unpacked")))
        print_unpacked(json_get(usage, "unpacked"));
    if (json_length(json_get(usage, "partials")))
        print_partials(json_get(usage, "partials"));
}

static int df(const struct invocation *call)
{
    return report(call, "df", print_usage);
}

const struct verb verb_df = { .name = "df", .summary = "Show the disk space that models take", .run = df };
