#include "client/settings.h"

#include "client/term/console.h"
#include "client/term/json_print.h"
#include "client/term/table.h"
#include "proto/names.h"

#include <inttypes.h>
#include <math.h>

/* The daemon checks these ranges too. Checking them here catches a mistake before a model is pulled or a turn is
 * lost. */
const struct flag settings_flags[] = {
    { "think", FLAG_SWITCH, NULL, "reason first; --think=false does not" },
    { "reasoning-effort", FLAG_TEXT, "NAME", "how much: none, low, medium or high" },
    { "priority", FLAG_CHOICE, "interactive|normal|background", "interactive, normal or background" },
    { "cache-salt", FLAG_TEXT, "TEXT", "share cached prompts only under the same TEXT" },
    { "verbose", FLAG_SWITCH, NULL, "show token counts and rates", .short_name = "-v" },
    { "system", FLAG_TEXT, "TEXT", "the system message" },
    { "max-tokens", FLAG_INTEGER, "N", "end the reply after so many tokens", 0, INT32_MAX },
    { "max-time-ms", FLAG_NUMBER, "MS", "end the reply after so long", 0, INFINITY },
    { "temperature", FLAG_NUMBER, "X", "how adventurous to be; 0 is greedy", 0, INFINITY },
    { "top-k", FLAG_INTEGER, "N", "draw from the N likeliest tokens; 0 is off", 0, INT32_MAX },
    { "top-p", FLAG_NUMBER, "X", "draw from the likeliest that add up to X", 0, 1 },
    { "min-p", FLAG_NUMBER, "X", "drop tokens under X times the likeliest", 0, 1 },
    { "seed", FLAG_SEED, "N", "make the draws repeatable" },
    { "stop", FLAG_TEXTS, "TEXT", "end the reply just before TEXT (repeats)", 1024, 64 },
    { "stop-token-ids", FLAG_TOKENS, "ID", "end the reply at this token (repeats)", 0, 64 },
    { "presence-penalty", FLAG_NUMBER, "X", "penalize tokens that the reply has used", -100, 100 },
    { "frequency-penalty", FLAG_NUMBER, "X", "penalize them once for each use", -100, 100 },
    { "repetition-penalty", FLAG_NUMBER, "X", "penalize the prompt's too; 1 is off", 0.01, 100 },
    { "repetition-window", FLAG_INTEGER, "N", "penalize only the last N tokens; 0 is all", 0, INT32_MAX },
    { "logit-bias", FLAG_BIASES, "ID=X", "add X to a token's logit (repeats)" },
    { "ignore-eos", FLAG_SWITCH, NULL, "go on past an end token" },
    { "logprobs", FLAG_SWITCH, NULL, "add each token's log-probability to --json" },
    { "top-logprobs", FLAG_INTEGER, "N", "and those of the N likeliest tokens", 0, 64 },
    { "draft", FLAG_CHOICE, "auto|off|lookup|mtp", "guess tokens ahead: auto, off, lookup or mtp" },
    { "draft-tokens", FLAG_INTEGER, "N", "how many at a time; 0 is as many as pay", 0, 15 },
    { "template", FLAG_FILE, "FILE", "a Jinja chat template in place of the model's" },
    { "context-size", FLAG_INTEGER, "N", "a lower limit than the model's, in tokens", 1, INT32_MAX - 1 },
    { "quantize", FLAG_CHOICE, QUANTIZE_CHOICES, "shrink floats: q8, q4, q8-trunk, q4-trunk" },
    { "keep-alive", FLAG_DURATION, "TIME", "stay loaded while idle, as 5m; -1 is for ever", -1e9, 1e9 },
    { "pin", FLAG_SWITCH, NULL, "never give way to others; =false unpins" },
    { 0 },
};

const struct flag settings_remote_flags[] = {
    { "remote", FLAG_TEXT, "URL", "forward it to a server of OpenAI's API" },
    { "remote-model", FLAG_TEXT, "NAME", "what it is called there (as here)" },
    { "remote-key", FLAG_SECRET, "FILE", "holds that server's API key" },
    { 0 },
};

/* The first five settings cannot be stored. */
const struct flag *const settings_stored_flags = settings_flags + 5;

/* Chat templates differ in the variable that they read, and those that read `thinking` take its absence for false. */
static void add_thinking(struct json_object *options, bool think)
{
    struct json_object *variables = json_set_flag(NULL, "enable_thinking", think);
    json_set(options, "chat_template_kwargs", think ? json_set_flag(variables, "thinking", true) : variables);
    if (!think && !json_get(options, "reasoning_effort"))
        json_set_text(options, "reasoning_effort", "none");
}

struct json_object *settings_options(struct json_object *settings)
{
    struct json_object *options = json_copy(settings);
    if (json_get(settings, "think"))
        add_thinking(options, json_flag(settings, "think", false));
    json_object_object_del(options, "think");
    json_object_object_del(options, "system");
    json_object_object_del(options, "verbose");
    return options;
}

int settings_check_output(const struct json_object *settings, bool json)
{
    if (!json && (json_flag(settings, "logprobs", false) || json_integer(settings, "top_logprobs", 0) > 0))
        return usage_error("log-probabilities are shown only in JSON; run with --json");
    return 0;
}

int settings_check_model(const struct json_object *settings, const struct json_object *model, bool plain)
{
    int64_t context = json_integer(model, "context_length", 0), vocabulary = json_integer(model, "vocabulary", 0);
    if (plain && json_get(settings, "system"))
        return usage_error("plain completion has no system message; put that text in the prompt");
    if (plain && json_get(settings, "template"))
        return usage_error("plain completion has no use for a chat template");
    if (plain && (json_get(settings, "think") || json_get(settings, "reasoning_effort")))
        return usage_error("plain completion has no chat template, which is what turns thinking on and off");
    if (json_flag(model, "weightless", false))
        return 0;
    if (json_integer(settings, "context_size", 0) > context)
        return usage_error("this model's whole context is %" PRId64 " tokens; give a context size of at most that",
                           context);

    struct json_object *biases = json_get(settings, "logit_bias");
    if (!biases)
        return 0;
    json_object_object_foreach (biases, token, bias) {
        if (strtoll(token, NULL, 10) >= vocabulary)
            return usage_error("there is no token %s to bias; this model's ids end at %" PRId64, token, vocabulary - 1);
    }
    return 0;
}

char *settings_shown(const struct flag *flag, struct json_object *value)
{
    if (flag->kind == FLAG_SECRET)
        return xformat("a secret");
    if (flag->kind == FLAG_FILE)
        return xformat("a text of %d bytes", json_object_get_string_len(value));
    return xstrdup(json_print_line(value));
}

static void describe(const struct flag *flags, const struct json_object *settings, const char *prefix,
                     struct json_object *table)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        struct json_object *value = json_get(settings, flag_key(flag).text);
        if (!value)
            continue;
        AUTO_FREE char *name = xformat("%s%s", prefix, flag->name);
        AUTO_FREE char *shown = settings_shown(flag, value);
        table_add(table, name, shown);
    }
}

void settings_describe(const struct json_object *settings, const char *prefix, struct json_object *table)
{
    describe(settings_stored_flags, settings, prefix, table);
    describe(settings_remote_flags, settings, prefix, table);
}
