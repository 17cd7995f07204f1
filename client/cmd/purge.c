/* moe purge: removes every model. */
#include "client/cmd/report.h"
#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"

static int confirm(size_t count)
{
    if (!isatty(STDIN_FILENO))
        return usage_error("purge removes every model, and there is no terminal to ask on; run it with --force");
    console_note("This removes all models (%zu), their names and settings, and unfinished downloads. Go on? [y/N]",
                 count);
    char answer[16] = "";
    while (!interrupted() && !wait_for_fd(STDIN_FILENO, POLLIN, -1))
        continue;
    if (interrupted())
        return STATUS_INTERRUPTED;
    bool agreed = fgets(answer, sizeof answer, stdin) && (!strcasecmp(answer, "y\n") || !strcasecmp(answer, "yes\n"));
    return agreed ? 0 : failure("nothing was removed");
}

/* Takes ownership of `options`. */
static int remove_into(struct rpc *rpc, struct json_object *options, struct json_object *sum)
{
    AUTO(json_object) *result = NULL;
    int status = rpc_call(rpc, "remove", options, &result);
    if (result)
        report_add(sum, result);
    return status;
}

static int run(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *models = NULL, *sum = json_object_new_object();
    int status;
    if ((status = rpc_open(&rpc)) || (status = rpc_call(rpc, "list", NULL, &models)) ||
        (!json_flag(call->flags, "force", false) && (status = confirm(json_length(models)))))
        return status;
    for (size_t i = 0; i < json_length(models) && !status; i++) {
        struct json_object *options = json_set_text(NULL, "model", json_text(json_item(models, i), "id", ""));
        status = remove_into(rpc, json_set_flag(options, "force", true), sum);
    }
    if (!status)
        status = remove_into(rpc, json_set_flag(json_set_flag(NULL, "partials", true), "unlisted", true), sum);
    report_show(call, sum, report_removal);
    return status;
}

const struct verb verb_purge = {
    .name = "purge",
    .summary = "Remove every model",
    .details =
        "Also those in use, unfinished downloads, and files that no model lists.\nA folder only loses its tags.\n",
    .flags = (const struct flag[]){ { "force", FLAG_SWITCH, NULL, "do not ask first", .short_name = "-f" }, { 0 } },
    .run = run,
};
