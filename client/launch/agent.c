#include "client/launch/agent.h"

#include "client/model_path.h"
#include "client/term/console.h"
#include "proto/paths.h"

#include <errno.h>
#include <inttypes.h>

/* How long a stream may be silent. A long prompt on a CPU outlasts the agents' own limits. */
enum { IDLE_TIMEOUT_MS = 30 * 60 * 1000 };

/* Agents keep this much of the context free for a reply. */
static int64_t reply_tokens(const struct agent_target *target)
{
    enum { LEAST = 2048, MOST = 32000 };
    return MIN(MAX(target->context / 8, LEAST), MOST);
}

static int configure_claude(const struct agent_target *target, struct command *command)
{
    static const char *const models[] = {
        "ANTHROPIC_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL",
        "ANTHROPIC_DEFAULT_SONNET_MODEL",
        "ANTHROPIC_DEFAULT_OPUS_MODEL",
        "ANTHROPIC_DEFAULT_FABLE_MODEL",
        "CLAUDE_CODE_SUBAGENT_MODEL",
    };
    /* The user's own credentials, and whatever would send requests elsewhere. */
    static const char *const dropped[] = {
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_SMALL_FAST_MODEL",
        "ANTHROPIC_UNIX_SOCKET",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_FOUNDRY",
        "CLAUDE_CODE_USE_GATEWAY",
        "CLAUDE_CODE_USE_MANTLE",
        "CLAUDE_CODE_USE_VERTEX",
    };
    for (size_t i = 0; i < COUNT(dropped); i++)
        if (getenv(dropped[i]))
            command_unset(command, dropped[i]);
    command_set(command, "ANTHROPIC_BASE_URL", "%s", target->url);
    command_set(command, "ANTHROPIC_AUTH_TOKEN", "%s", target->key);
    command_set(command, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "1"); /* or settings.json outranks those two */
    for (size_t i = 0; i < COUNT(models); i++)
        command_set(command, models[i], "%s", target->model);
    command_set(command, "CLAUDE_CODE_MAX_CONTEXT_TOKENS", "%" PRId64, target->context);
    command_set(command, "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "%" PRId64, reply_tokens(target));
    command_set(command, "CLAUDE_STREAM_IDLE_TIMEOUT_MS", "%d", IDLE_TIMEOUT_MS);
    command_set(command, "CLAUDE_CODE_ATTRIBUTION_HEADER", "0");
    command_set(command, "CLAUDE_CODE_DISABLE_TERMINAL_TITLE", "1"); /* a request beside the first turn */
    command_set(command, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    /* Its mode `auto` has Anthropic's server judge each call, and that server also does its web searches. */
    command_add(command, "--permission-mode=default");
    command_add(command, "--disallowedTools=WebSearch");
    return 0;
}

/* A JSON string is a TOML one too. */
static void override_text(struct command *command, const char *key, const char *text)
{
    AUTO(json_object) *value = json_object_new_string(text);
    command_add(command, "--config=%s=%s", key, json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
}

static int configure_codex(const struct agent_target *target, struct command *command)
{
    AUTO_FREE char *base = xformat("%s/v1", target->url);
    command_set(command, "MOE_API_KEY", "%s", target->key);
    override_text(command, "model", target->model);
    override_text(command, "model_provider", "moed");
    override_text(command, "model_providers.moed.name", "moed");
    override_text(command, "model_providers.moed.base_url", base);
    override_text(command, "model_providers.moed.wire_api", "responses");
    override_text(command, "model_providers.moed.env_key", "MOE_API_KEY");
    command_add(command, "--config=model_providers.moed.stream_idle_timeout_ms=%d", IDLE_TIMEOUT_MS);
    command_add(command, "--config=model_context_window=%" PRId64, target->context);
    /* OpenAI's server does the searches. The other two would add thousands of tokens of tools to each prompt. */
    override_text(command, "web_search", "disabled");
    command_add(command, "--config=agents.enabled=false");
    command_add(command, "--config=features.goals=false");
    return 0;
}

/* aider learns a model's context only from a file. Each name has its own, so that two models can be in use at once. */
static int write_aider_metadata(const struct agent_target *target, const char *model, char **ret_path)
{
    AUTO(json_object) *metadata = json_object_new_object();
    struct json_object *entry = json_add_object(metadata, model);
    json_set_integer(entry, "max_input_tokens", target->context - reply_tokens(target));
    json_set_integer(entry, "max_output_tokens", reply_tokens(target));
    json_set_text(json_set_text(entry, "litellm_provider", "openai"), "mode", "chat");

    AUTO_FREE char *home = paths_home();
    AUTO_FREE char *absolute = path_absolute(home);
    AUTO_FREE char *folder = xformat("%s/aider", absolute);
    AUTO_FREE char *path = xformat("%s/%.200s.json", folder, target->model);
    for (char *slash = path + strlen(folder) + 1; (slash = strchr(slash, '/'));)
        *slash = '+';
    if (!path_make_folder(folder) || json_object_to_file(path, metadata) < 0)
        return failure("cannot write %s: %s; set MOE_HOME to another folder", path, strerror(errno));
    *ret_path = TAKE(path);
    return 0;
}

/* aider lets a .env file outrank the environment, so all but the key is given as flags. */
static int configure_aider(const struct agent_target *target, struct command *command)
{
    AUTO_FREE char *model = xformat("openai/%s", target->model);
    AUTO_FREE char *metadata = NULL;
    int status = write_aider_metadata(target, model, &metadata);
    if (status)
        return status;
    command_set(command, "AIDER_OPENAI_API_KEY", "%s", target->key);
    command_set(command, "LITELLM_LOCAL_MODEL_COST_MAP", "True"); /* or it downloads a list of prices */
    command_add(command, "--model=%s", model);
    command_add(command, "--weak-model=%s", model);
    command_add(command, "--editor-model=%s", model);
    command_add(command, "--model-metadata-file=%s", metadata);
    command_add(command, "--openai-api-base=%s/v1", target->url);
    command_add(command, "--set-env=OPENAI_BASE_URL=%s/v1", target->url); /* which outranks the former */
    return 0;
}

const struct agent agents[] = {
    { "claude", "Claude Code", "npm install -g @anthropic-ai/claude-code", true, 32768, configure_claude },
    { "codex", "Codex", "npm install -g @openai/codex", true, 16384, configure_codex },
    { "aider", "aider", "pipx install aider-chat", false, 8192, configure_aider },
    { 0 },
};

/* A proxy of the user's would get the requests for moed too. Programs differ in the spelling that they prefer. */
static void bypass_proxy(const char *url, struct command *command)
{
    static const char *const proxies[] = { "http_proxy",  "HTTP_PROXY", "https_proxy",
                                           "HTTPS_PROXY", "all_proxy",  "ALL_PROXY" };
    bool has_proxy = false;
    for (size_t i = 0; i < COUNT(proxies); i++)
        has_proxy |= getenv_nonempty(proxies[i]) != NULL;
    const char *listed = getenv_nonempty("no_proxy") ?: getenv_nonempty("NO_PROXY");
    if (!has_proxy || (listed && text_equal(listed, "*")))
        return;
    const char *host = url + strlen("http://");
    bool ipv6 = *host == '[';
    AUTO_FREE char *hosts =
        xformat("%s%s%.*s", listed ?: "", listed ? "," : "", (int)strcspn(host + ipv6, ipv6 ? "]" : ":"), host + ipv6);
    command_set(command, "no_proxy", "%s", hosts);
    command_set(command, "NO_PROXY", "%s", hosts);
}

int agent_configure(const struct agent *agent, const struct agent_target *target, struct command *command)
{
    bypass_proxy(target->url, command);
    return agent->configure(target, command);
}
