/* moe run: one answer, or a chat. */
#include "client/console.h"
#include "client/dialogue.h"
#include "client/input.h"
#include "client/model.h"
#include "client/place.h"
#include "client/settings.h"
#include "client/verb.h"

/* The operands after the model, then a blank line and whatever is piped in. */
static int gather_prompt(const struct invocation *call, char **ret)
{
    AUTO_FREE char *piped = NULL;
    int status = isatty(STDIN_FILENO) ? 0 : input_read(STDIN_FILENO, "standard input", &piped);
    if (status)
        return status;

    size_t size;
    FILE *out = allocated(open_memstream(ret, &size));
    for (size_t i = 1; i < length_of(call->operands); i++)
        fprintf(out, "%s%s", i > 1 ? " " : "", operand(call, i));
    if (piped && *piped)
        fprintf(out, "%s%s", ftell(out) > 0 ? "\n\n" : "", piped);
    fclose(out);
    return size ? 0 : verb_refuse(call->verb, "the prompt is empty; give one, or chat in a terminal");
}

static bool can_chat(const struct json_object *model, const struct json_object *settings)
{
    const struct json_object *kept = member(model, "settings");
    if (member(settings, "template") || member(kept, "template") || member(kept, "remote"))
        return true;
    const struct json_object *capabilities = member(model, "capabilities");
    for (size_t i = 0; i < length_of(capabilities); i++)
        if (same(text_of(item_at(capabilities, i)), "chat"))
            return true;
    return false;
}

static int detach(const struct invocation *call)
{
    if (length_of(call->operands) > 1)
        return verb_refuse(call->verb, "--detach only loads the model, so it takes no prompt");
    for (const struct flag *flag = settings_flags; flag->name; flag++)
        if (member(call->settings, flag_key(flag).text) && !flag_find(verb_load.flags, flag->name))
            return verb_refuse(call->verb, "--detach only loads the model, so --%s would be lost; see `moe configure`",
                               flag->name);
    return verb_load_with(call, call->settings);
}

static int run(const struct invocation *call)
{
    if (is_set(call->flags, "detach"))
        return detach(call);
    bool raw = is_set(call->flags, "raw");
    bool chats =
        length_of(call->operands) == 1 && isatty(STDIN_FILENO) && (isatty(STDERR_FILENO) || isatty(STDOUT_FILENO));
    AUTO_FREE char *name = NULL;
    AUTO_FREE char *prompt = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *model = NULL;
    int status;
    if ((status = settings_check_output(call->settings, call->json)) ||
        (status = place_model(operand(call, 0), MUST_EXIST, &name)) ||
        (!chats && (status = gather_prompt(call, &prompt))) || (status = rpc_open(&rpc)) ||
        (status = model_obtain(rpc, name, &model)))
        return status;

    struct partner partner = { rpc, name, model, call->settings, raw || !can_chat(model, call->settings), call->json };
    if (partner.plain && !raw)
        console_note("%s has no chat template, so it continues your text instead of answering it.", operand(call, 0));
    if ((status = settings_check(call->settings, model, partner.plain)))
        return status;
    return chats ? dialogue_hold(&partner) : rpc_report(rpc, answer(&partner, NULL, prompt));
}

const struct verb verb_run = {
    .name = "run",
    .operands = "MODEL [PROMPT...]",
    .least = 1,
    .most = ANY_NUMBER,
    .summary = "Answer a prompt, or chat",
    .details = "The model is pulled if it is missing. Piped input is the prompt, or follows it\n"
               "after a blank line. With no prompt, a terminal gets a chat.\n",
    .flags =
        (const struct flag[]){
            { "detach", FLAG_SWITCH, NULL, "load the model, and ask it nothing", .brief = "-d" },
            { "raw", FLAG_SWITCH, NULL, "continue the text, with no chat template" },
            { 0 },
        },
    .takes_settings = true,
    .run = run,
};
