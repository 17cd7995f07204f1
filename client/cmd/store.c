/* The verbs about stored models: pull, list, inspect, show, tag, rm and df. */
#include "client/cmd/inspect_view.h"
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

enum { MOST_PARTIALS = 20 }; /* rows of `df` */

static int pull(const struct invocation *call)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *result = NULL;
    int status;
    if ((status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = model_pull(rpc, name, integer_at(call->flags, "limit_rate"), &result)))
        return status;
    if (call->json)
        console_json(result);
    else
        console_print("%s: %s (%s)\n", is_set(result, "up_to_date") ? "Up to date" : "Pulled", text_at(result, "name"),
                      model_short_id(text_at(result, "id")).text);
    return 0;
}

const struct verb verb_pull = {
    .name = "pull",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Download a model from Hugging Face, or its newest revision",
    .details = "A pull that was stopped resumes. A gated model needs HF_TOKEN.\n"
               "hf.co/ORG/NAME:Q4_K_M picks one quantization of a GGUF repository.\n",
    .flags =
        (const struct flag[]){
            { "limit-rate", FLAG_SIZE, "SIZE", "at most so many bytes a second, as 500K or 2M", 10000, 1e15 },
            { 0 },
        },
    .run = pull,
};

static bool is_gone(const struct json_object *model)
{
    return member(model, "path") && access(text_at(model, "path"), F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

static void add_model_row(struct json_object *table, const char *name, const struct json_object *model)
{
    AUTO_FREE char *created = formatted("%s ago", units_roughly((double)time(NULL) - number_at(model, "created")).text);
    const char *gone = path_is_gguf(text_at(model, "path")) ? "file gone" : "folder gone";
    const char *remote = text_at(member(model, "remotes"), name);
    table_add(table, name, is_set(model, "weightless") ? "" : units_count(number_at(model, "parameters")).text,
              text_at(model, "quantization"), *remote ? "remote" : text_at(model, "architecture"),
              model_short_id(text_at(model, "id")).text, created, text_at(model, "context_length"),
              is_gone(model) ? gone : units_bytes(number_at(model, "size_bytes")).text, *remote ? remote : NULL);
}

static int by_first_cell(const void *a, const void *b)
{
    return strcasecmp(text_of(item_at(*(struct json_object *const *)a, 0)),
                      text_of(item_at(*(struct json_object *const *)b, 0)));
}

static void print_models(const struct json_object *models)
{
    AUTO(json_object) *rows = table_new();
    bool any_remote = false;
    for (size_t i = 0; i < length_of(models); i++) {
        const struct json_object *model = item_at(models, i), *names = member(model, "names");
        if (length_of(names) == 0)
            add_model_row(rows, "<none>", model);
        for (size_t j = 0; j < length_of(names); j++)
            add_model_row(rows, text_of(item_at(names, j)), model);
        any_remote |= member(model, "remotes") != NULL;
    }
    json_object_array_sort(rows, by_first_cell);

    AUTO(json_object) *table = table_new();
    table_add(table, "MODEL NAME", "PARAMETERS", "QUANTIZATION", "ARCHITECTURE", "MODEL ID", "CREATED", "CONTEXT",
              "SIZE", "REMOTE");
    for (size_t i = 0; i < length_of(rows); i++)
        json_object_array_add(table, json_object_get(item_at(rows, i)));
    if (!any_remote)
        table_drop(table, "REMOTE");
    table_fit(table, "CREATED", "ARCHITECTURE", "MODEL ID", "QUANTIZATION", "CONTEXT", "PARAMETERS", "SIZE");
    table_print(table, "");
}

static int list(const struct invocation *call)
{
    AUTO(json_object) *models = NULL;
    int status = rpc_once("list", &models);
    if (status)
        return status;
    if (length_of(call->operands))
        model_lookup_filter(models, operand(call, 0));
    if (call->json)
        console_json(models);
    else if (!is_set(call->flags, "quiet"))
        print_models(models);
    else
        for (size_t i = 0; i < length_of(models); i++)
            console_print("%s\n", model_short_id(text_at(item_at(models, i), "id")).text);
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

static int describe(const struct invocation *call, bool as_json)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *model = NULL;
    int status;
    if ((status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = is_set(call->flags, "remote") ? model_inspect_remote(rpc, name, &model)
                                                : model_lookup_call(rpc, "inspect", name, NULL, &model)))
        return status;
    if (as_json)
        console_json(model);
    else
        inspect_view_print(model);
    return 0;
}

static int inspect(const struct invocation *call)
{
    return describe(call, call->json || !isatty(STDOUT_FILENO));
}

static int show(const struct invocation *call)
{
    return describe(call, call->json);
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
    .run = inspect,
};

const struct verb verb_show = {
    .name = "show",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Describe a model as text, even in a pipe",
    .flags = describe_flags,
    .run = show,
};

static void warn_of_moved_tag(const struct json_object *models_before, const struct json_object *tagged)
{
    const struct json_object *loser = model_lookup_exact(models_before, text_at(tagged, "name"));
    const char *name = text_at(tagged, "name"), *was_remote = NULL;
    if (member(loser, "remotes")) {
        json_object_object_foreach (member(loser, "remotes"), each, address)
            was_remote = strcasecmp(each, name) == 0 ? text_of(address) : was_remote;
    }
    if (member(tagged, "remote"))
        console_note("%s is remote: its prompts go to %s.", name, text_at(tagged, "remote"));
    else if (was_remote)
        console_note("%s is no longer remote, and its prompts do not go to %s.", name, was_remote);
    if (loser && !is_set(loser, "weightless") && !same(text_at(loser, "id"), text_at(tagged, "id")))
        console_note("Took the name %s from %s, whose files are kept.", name,
                     member(loser, "path") ? text_at(loser, "path") : model_short_id(text_at(loser, "id")).text);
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
        (status = model_lookup_call(rpc, "tag", name, with_text(NULL, "name", operand(call, 1)), &result)))
        return status;
    warn_of_moved_tag(models, result);
    if (call->json)
        console_json(result);
    else
        console_print("Tagged: %s (%s)\n", text_at(result, "name"), model_short_id(text_at(result, "id")).text);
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
    return report_each(call, "remove", is_set(call->flags, "unlisted") ? "unlisted" : "partials", report_removal);
}

const struct verb verb_rm = {
    .name = "rm",
    .operands = "MODEL...",
    .max = ANY_NUMBER,
    .summary = "Remove models",
    .details = "A model's files go with its last name. A folder or GGUF file of yours is never\n"
               "deleted, but moed's unpacked copy of a folder is.\n",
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
    for (size_t i = 0; i < MIN(length_of(partials), MOST_PARTIALS); i++) {
        const struct json_object *partial = item_at(partials, i);
        table_add(table, text_at(partial, "model"), text_at(partial, "file"),
                  units_bytes(number_at(partial, "done_bytes")).text,
                  units_bytes(number_at(partial, "total_bytes")).text);
    }
    console_print("\n");
    table_print(table, "");
    if (length_of(partials) > MOST_PARTIALS)
        console_print("and %zu more files\n", length_of(partials) - MOST_PARTIALS);
    console_note("`moe pull` resumes an unfinished download, and `moe rm --partials` removes them.");
}

static void print_unpacked(const struct json_object *copies)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "UNPACKED COPY OF", "SIZE");
    for (size_t i = 0; i < length_of(copies); i++)
        table_add(table, text_at(item_at(copies, i), "model"),
                  units_bytes(number_at(item_at(copies, i), "size_bytes")).text);
    console_print("\n");
    table_print(table, "");
}

static void print_usage(const struct json_object *usage)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "TYPE", "SIZE");
    table_add(table, "Models", units_bytes(number_at(usage, "models_bytes")).text);
    table_add(table, "Unfinished downloads", units_bytes(number_at(usage, "partial_bytes")).text);
    if (length_of(member(usage, "unpacked")))
        table_add(table, "Unpacked copies", units_bytes(number_at(usage, "unpacked_bytes")).text);
    if (member(usage, "unlisted_bytes"))
        table_add(table, "Files that no model lists", units_bytes(number_at(usage, "unlisted_bytes")).text);
    if (member(usage, "free_bytes"))
        table_add(table, "Free on the disk", units_bytes(number_at(usage, "free_bytes")).text);
    table_print(table, "");
    if (length_of(member(usage, "unpacked")))
        print_unpacked(member(usage, "unpacked"));
    if (length_of(member(usage, "partials")))
        print_partials(member(usage, "partials"));
}

static int df(const struct invocation *call)
{
    return report(call, "df", print_usage);
}

const struct verb verb_df = { .name = "df", .summary = "Show the disk space that models take", .run = df };
