/* moe run: one answer, or a chat. */
#include "client/chat/repl.h"
#include "client/cmd/verb.h"
#include "client/model.h"
#include "client/model_path.h"
#include "client/settings.h"
#include "client/term/console.h"

/* Reads the input that needs no model, so that a mistake costs no pull. *ret_piped stays NULL unless text is piped
 * in. */
static int read_input(const struct invocation *call, struct user_message *message, char **ret_piped)
{
    const struct json_object *names = json_get(call->flags, "attach");
    int status = 0;
    for (size_t i = 0; i < json_length(names) && !status; i++)
        status = message_attach(message, json_as_text(json_item(names, i)));
    return status || isatty(STDIN_FILENO) ? status : message_take_piped(message, ret_piped);
}

/* Joins the operands that follow the model. */
static char *typed_prompt(const struct invocation *call)
{
    struct buf text = { 0 };
    for (size_t i = 1; i < json_length(call->operands); i++)
        buf_format(&text, "%s%s", i > 1 ? " " : "", operand(call, i));
    return text.at ?: xstrdup("");
}

static int reply_once(const struct session *session, struct user_message *message, const char *typed, const char *piped)
{
    int status = message_add_typed(message, session, typed);
    if (status)
        return status;
    AUTO_FREE char *rest = xformat("%s%s", *typed && *piped ? "\n\n" : "", piped);
    message_add_text(message, rest, strlen(rest));
    AUTO(json_object) *prompt = message_content(message);
    return rpc_report(session->rpc, reply_generate(session, NULL, prompt));
}

static bool can_chat(const struct json_object *model, const struct json_object *settings)
{
    const struct json_object *kept = json_get(model, "settings");
    return json_get(settings, "template") || json_get(kept, "template") || json_get(kept, "remote") ||
           json_has_text(json_get(model, "capabilities"), "chat");
}

static int detach(const struct invocation *call)
{
    if (json_length(call->operands) > 1 || json_get(call->flags, "attach"))
        return verb_usage_error(call->verb, "--detach only loads the model, so it takes no prompt");
    for (const struct flag *flag = settings_flags; flag->name; flag++)
        if (json_get(call->settings, flag_key(flag).text) && !flag_find(verb_load.flags, flag->name))
            return verb_usage_error(
                call->verb, "--detach only loads the model, so --%s would be lost; see `moe configure`", flag->name);
    return verb_load.run(
        &(struct invocation){ &verb_load, call->operands, .flags = call->settings, .json = call->json });
}

static int run(const struct invocation *call)
{
    if (json_flag(call->flags, "detach", false))
        return detach(call);
    bool raw = json_flag(call->flags, "raw", false);
    bool chats =
        json_length(call->operands) == 1 && isatty(STDIN_FILENO) && (isatty(STDERR_FILENO) || isatty(STDOUT_FILENO));
    AUTO_FREE char *name = NULL;
    AUTO_FREE char *typed = typed_prompt(call);
    AUTO_FREE char *piped = NULL;
    AUTO_MESSAGE struct user_message message = { 0 };
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *model = NULL;
    int status;
    if ((status = settings_check_output(call->settings, call->json)) ||
        (status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) ||
        (status = read_input(call, &message, &piped)))
        return status;
    if (!chats && !*typed && !(piped && *piped) && !message.has_media)
        return verb_usage_error(call->verb, "the prompt is empty; give one, or chat in a terminal");
    if ((status = rpc_open(&rpc)) || (status = model_inspect_or_pull(rpc, name, &model)))
        return status;

    struct session session = { rpc, name, model, call->settings, raw || !can_chat(model, call->settings), call->json };
    if (session.plain && message.has_media)
        return usage_error("plain completion takes only text, since media need a chat template");
    if (session.plain && !raw)
        console_note(
            "%s has no chat template, so it continues your text instead of answering it, and takes no system "
            "message. If it is a chat model, give its publisher's chat_template.jinja to `moe configure --template`.",
            operand(call, 0));
    if ((status = settings_check_model(call->settings, model, session.plain)))
        return status;
    return chats ? repl_run(&session, &message) : reply_once(&session, &message, typed, piped ?: "");
}

const struct verb verb_run = {
    .name = "run",
    .operands = "MODEL [PROMPT...]",
    .min = 1,
    .max = ANY_NUMBER,
    .summary = "Answer a prompt, or chat",
    .details = "The model is pulled if it is missing. Piped input is the prompt, or follows it\n"
               "after a blank line. With no prompt, a terminal gets a chat. An image, a video or\n"
               "a sound is attached if it is piped in, or if the prompt names its file.\n",
    .flags =
        (const struct flag[]){
            { "attach", FLAG_TEXTS, "FILE", "an image, video or sound, or its URL (repeats)", 16384, 256 },
            { "detach", FLAG_SWITCH, NULL, "load the model, and ask it nothing", .short_name = "-d" },
            { "raw", FLAG_SWITCH, NULL, "continue the text, with no chat template" },
            { 0 },
        },
    .takes_settings = true,
    .run = run,
};
