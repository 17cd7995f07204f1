/* moe configure: shows and changes the settings that a name keeps. */
#include "client/cmd/report.h"
#include "client/model_lookup.h"
#include "client/model_path.h"
#include "client/settings.h"
#include "client/term/console.h"
#include "client/term/table.h"

/* A setting that --unset names becomes nil. */
static int collect_changes(const struct invocation *call, struct json_object **ret)
{
    *ret = json_copy(call->settings);
    const struct json_object *unset = json_get(call->flags, "unset");
    for (size_t i = 0; i < json_length(unset); i++) {
        const char *name = json_as_text(json_item(unset, i));
        const struct flag *flag = flag_find(settings_stored_flags, name) ?: flag_find(settings_remote_flags, name);
        if (!flag)
            return verb_usage_error(call->verb, "there is no setting \"%s\" to unset", name);
        if (json_get(call->settings, flag_key(flag).text))
            return verb_usage_error(call->verb, "%s is both set and unset", flag->name);
        json_set(*ret, flag_key(flag).text, NULL);
    }
    return 0;
}

static void print_settings(const struct json_object *settings)
{
    AUTO(json_object) *table = table_new();
    settings_describe(settings, "", table);
    if (json_length(table) > 0)
        table_print(table, "");
    else
        console_note("Nothing is set.");
}

static int run(const struct invocation *call)
{
    bool shows = json_length(call->operands) == 2; /* Docker's `configure show MODEL` */
    if (shows && !text_equal(operand(call, 0), "show"))
        return verb_usage_error(call->verb, "configure has no use for \"%s\"", operand(call, 1));
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *changes = NULL, *settings = NULL;
    int status;
    if ((status = collect_changes(call, &changes)) ||
        (status = model_path_resolve(operand(call, shows), MAY_BE_GONE, &name)) || (status = rpc_open(&rpc)))
        return status;
    struct json_object *options =
        json_set_flag(json_set(NULL, "settings", TAKE(changes)), "reset", json_flag(call->flags, "reset", false));
    if ((status = model_lookup_call(rpc, "configure", name, options, &settings)))
        return status;
    report_show(call, settings, print_settings);
    return 0;
}

const struct verb verb_configure = {
    .name = "configure",
    .alias = "config",
    .operands = "MODEL",
    .min = 1,
    .max = 2,
    .summary = "Show or change the settings that a model's name keeps",
    .details = "They apply to every request that does not say otherwise. Each tag has its own.\n",
    .flags =
        (const struct flag[]){
            { "unset", FLAG_TEXTS, "NAME", "forget one setting (repeats)", 64, 64 },
            { "reset", FLAG_SWITCH, NULL, "forget all that were set before" },
            { 0 },
        },
    .takes_settings = true,
    .stores_settings = true,
    .run = run,
};
