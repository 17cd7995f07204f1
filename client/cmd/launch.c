/* moe launch: starts a coding agent on one of moed's models. */
#include "client/cmd/verb.h"
#include "client/launch/agent.h"
#include "client/model.h"
#include "client/model_path.h"
#include "client/term/console.h"
#include "proto/paths.h"

#include <inttypes.h>

static const struct agent *find_agent(const char *name)
{
    const struct agent *agent = agents;
    while (agent->name && !text_equal(agent->name, name))
        agent++;
    return agent->name ? agent : NULL;
}

static int check_capabilities(const struct agent *agent, const char *name, const struct json_object *capabilities)
{
    if (!json_has_text(capabilities, "chat"))
        return failure("%s has no chat template; choose an instruct model, or give it one with `moe configure %s "
                       "--template FILE`",
                       name, name);
    if (agent->calls_tools && !json_has_text(capabilities, "tools"))
        return failure("%s cannot call tools, which %s needs; choose a model that has \"tools\" under \"Can do\" in "
                       "`moe show`, or use `moe launch aider`",
                       name, agent->title);
    return 0;
}

static int check_context(const struct agent *agent, const char *name, int64_t context, int64_t whole)
{
    if (context >= agent->least_context)
        return 0;
    if (context == 0) /* a remote name with no weights here */
        return failure("the context of %s is not known; give it with `moe configure %s --context-size N`", name, name);
    if (whole >= agent->least_context || whole == 0)
        return failure("%s needs a context of %" PRId64 " tokens, and %s is set to %" PRId64
                       "; raise that with `moe configure %s --context-size N`",
                       agent->title, agent->least_context, name, context, name);
    return failure("%s needs a context of %" PRId64 " tokens, and that of %s has %" PRId64
                   "; choose a model with a longer one",
                   agent->title, agent->least_context, name, whole);
}

/* Pulls the model if it is missing, and gives the tokens of its context. */
static int check_model(struct rpc *rpc, const struct agent *agent, const char *name, int64_t *ret_context)
{
    AUTO(json_object) *model = NULL;
    int status = model_inspect_or_pull(rpc, name, &model);
    if (status)
        return status;
    const struct json_object *settings = json_get(model, "settings");
    int64_t whole = json_integer(model, "context_length", 0);
    *ret_context = json_integer(settings, "context_size", whole);
    bool own_template = json_get(settings, "remote") || json_get(settings, "template"); /* which `inspect` ignores */
    if ((status = check_context(agent, name, *ret_context, whole)) || own_template)
        return status;
    return check_capabilities(agent, name, json_get(model, "capabilities"));
}

/* Gives the result of `listen`, with a key: agents insist on one, even if moed wants none. */
static int open_http(struct rpc *rpc, struct json_object **ret)
{
    if (!json_has_text(json_get(rpc->info, "methods"), "listen"))
        return failure("the running daemon is too old to open HTTP; run `moe shutdown`, and try again");
    int status = rpc_call(rpc, "listen", NULL, ret);
    if (status || json_get(*ret, "key"))
        return status;
    const char *key = json_flag(*ret, "needs_key", false) ? getenv_nonempty("MOE_API_KEY") : "none";
    if (!key)
        return failure("this daemon's HTTP needs its API key; ask whoever runs it, and put the key in MOE_API_KEY");
    json_set_text(*ret, "key", key);
    return 0;
}

static int run(const struct invocation *call)
{
    const struct agent *agent = find_agent(operand(call, 0));
    bool prints = json_flag(call->flags, "print", false);
    if (!agent)
        return verb_usage_error(call->verb, "AGENT is claude, codex or aider, not \"%s\"", operand(call, 0));
    if (!prints && !command_exists(agent->name))
        return failure("there is no %s on PATH; install %s with `%s`", agent->name, agent->title, agent->install);

    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *http = NULL;
    int64_t context;
    int status = model_path_resolve(operand(call, 1), MUST_EXIST, &name);
    if (status)
        return status;
    if (*name == '/')
        return failure("an agent asks over HTTP, where a model cannot be a path; name it first, with `moe tag %s NAME`",
                       operand(call, 1));
    if ((status = rpc_open(&rpc)) || (status = check_model(rpc, agent, name, &context)) ||
        (status = open_http(rpc, &http)))
        return status;

    const struct agent_target target = { json_text(http, "url", ""), json_text(http, "key", ""), name, context };
    AUTO_COMMAND struct command command = command_new(agent->name);
    if ((status = agent_configure(agent, &target, &command)))
        return status;
    for (size_t i = 2; i < json_length(call->operands); i++)
        command_add(&command, "%s", operand(call, i));
    if (!prints)
        return command_exec(&command);
    command_print(&command);
    return 0;
}

const struct verb verb_launch = {
    .name = "launch",
    .operands = "AGENT MODEL [-- ARGS]",
    .min = 2,
    .max = ANY_NUMBER,
    .summary = "Start Claude Code, Codex or aider on a model",
    .details = "AGENT is claude, codex or aider, and gets the ARGS. The model is pulled if it is\n"
               "missing, and the daemon opens HTTP. The agent's own settings are not changed.\n",
    .flags = (const struct flag[]){ { "print", FLAG_SWITCH, NULL, "print the variables and the command for a shell" },
                                    { 0 } },
    .lacks_json = true,
    .run = run,
};
