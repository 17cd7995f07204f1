/* effort.c: reasoning_effort in a template's own terms. */
#include "text/chat/adapt/steps.h"

/* The first three turn reasoning off. */
static const char *const SCALE[] = { "none", "off", "no_think", "minimal", "low", "medium", "high", "xhigh", "max" };
enum { NONE, MINIMAL = 3, LOW, MEDIUM, HIGH, UNKNOWN = COUNT(SCALE) };

/* Variables that turn reasoning on and off, beside enable_thinking. The values are JSON. A template has the switch if
 * it mentions `sign` and the two values give different prompts. */
static const struct {
    const char *name, *on, *off, *sign;
} SWITCHES[] = {
    { "thinking", "true", "false", "thinking" },                     /* DeepSeek, Granite 3.3, Kimi */
    { "reasoning", "true", "false", "reasoning" },                   /* Cohere */
    { "disable_reasoning", "false", "true", "disable_reasoning" },   /* Muse */
    { "thinking_mode", "'enabled'", "'disabled'", "thinking_mode" }, /* MiniMax */
    { "thinking_budget", "-1", "0", "thinking_budget" },             /* Seed-OSS */
    { "reasoning_effort", "'high'", "'no_think'", "no_think" },      /* Hunyuan */
};

static void set_default(struct json_object *variables, const char *name, bool value)
{
    if (!json_get(variables, name))
        json_set_flag(variables, name, value);
}

/* Nemotron Nano 2's template has no variable for it, and looks for this word in the messages. */
static void write_no_think(const struct probe *probe)
{
    AUTO(json_object) *on = json_object_new_boolean(true);
    if (probe_tells_apart(probe, "enable_thinking", on, json_get(probe->variables, "enable_thinking")))
        return;
    struct json_object *messages = json_get(probe->variables, "messages"), *out = json_object_new_array();
    json_object_array_add(out, message_new("system", json_object_new_string("/no_think")));
    for (size_t i = 0; i < json_length(messages); i++) {
        json_object_array_add(out, json_object_get(json_item(messages, i)));
        if (i == 0 && message_has_role(json_item(messages, 0), "system")) {
            json_set(json_item(out, 1), "content", messages_join_contents(out, 0, 2));
            json_object_array_del_idx(out, 0, 1);
        }
    }
    json_set(probe->variables, "messages", out);
}

static void set_switches(const struct chat_template *template, const struct probe *probe, bool on)
{
    for (size_t i = 0; i < COUNT(SWITCHES); i++) {
        if (json_get(probe->variables, SWITCHES[i].name) || !chat_template_mentions(template, SWITCHES[i].sign))
            continue;
        AUTO(json_object) *on_value = json_tokener_parse(SWITCHES[i].on);
        AUTO(json_object) *off_value = json_tokener_parse(SWITCHES[i].off);
        if (probe_takes_value(probe, SWITCHES[i].name, on ? on_value : off_value) &&
            probe_tells_apart(probe, SWITCHES[i].name, on_value, off_value))
            json_set(probe->variables, SWITCHES[i].name, json_object_get(on ? on_value : off_value));
    }
    set_default(probe->variables, "enable_thinking", on);
    if (!on && chat_template_mentions(template, "/no_think"))
        write_no_think(probe);
}

/* Whether an effort gives another prompt than a word that is no effort does. */
static bool is_heeded(const struct probe *probe, const char *name, size_t level)
{
    AUTO(json_object) *effort = json_object_new_string(SCALE[level]);
    AUTO(json_object) *other = json_object_new_string("probe_effort");
    return probe_tells_apart(probe, name, effort, other);
}

static bool try_effort(const struct probe *probe, const char *name, size_t level, bool if_heeded)
{
    AUTO(json_object) *effort = json_object_new_string(SCALE[level]);
    if (!probe_takes_value(probe, name, effort) || (if_heeded && !is_heeded(probe, name, level)))
        return false;
    json_set(probe->variables, name, TAKE(effort));
    return true;
}

/* Sets the nearest effort that the template takes, and of two the higher. A template that ignores an effort reasons as
 * it does by default, which is wrong for those at either end of the scale. */
static void set_nearest(const struct probe *probe, const char *name, size_t asked)
{
    if (asked < MINIMAL && !is_heeded(probe, name, HIGH)) /* Solar's is off for `minimal`, and on for `none` */
        for (size_t level = NONE; level <= LOW; level++)
            if (try_effort(probe, name, level, true))
                return;
    for (size_t step = 1; step < 2 * COUNT(SCALE); step++) {
        size_t level = step % 2 ? asked - step / 2 : asked + step / 2; /* wraps below 0 */
        if (level < COUNT(SCALE) && (level >= MINIMAL || asked < MINIMAL) &&
            try_effort(probe, name, level, level > HIGH))
            return;
    }
}

static size_t find_level(const char *effort)
{
    size_t level = 0;
    while (level < UNKNOWN && strcmp(SCALE[level], effort) != 0)
        level++;
    return level;
}

int adapt_effort(const struct chat_template *template, const struct probe *probe, struct err *err)
{
    struct json_object *variables = probe->variables;
    const char *effort = json_text(variables, "reasoning_effort", NULL);
    size_t asked = effort ? find_level(effort) : UNKNOWN;
    bool harmony = chat_template_is_harmony(template);
    bool switched = json_object_is_type(json_get(variables, "enable_thinking"), json_type_boolean);
    bool on = json_flag(variables, "enable_thinking", asked >= MINIMAL);
    if (harmony && effort && asked == UNKNOWN)
        return err_set(err, ERR_INVALID_REQUEST, "this model's reasoning_effort is low, medium or high");
    if (switched || asked != UNKNOWN)
        set_switches(template, probe, on);
    if (!on && !json_get(variables, "reasoning_effort") && !chat_template_mentions(template, "enable_thinking"))
        asked = NONE;
    if (asked == UNKNOWN)
        return 0;

    const char *of_three = SCALE[MIN(MAX(asked, (size_t)LOW), (size_t)HIGH)];
    if (asked >= MINIMAL && asked < HIGH) /* Nemotron has one step down from its best, under either name */
        set_default(variables, chat_template_mentions(template, "low_effort") ? "low_effort" : "medium_effort", true);
    if (chat_template_mentions(template, "reasoning_strength") && !json_get(variables, "reasoning_strength"))
        json_set_text(variables, "reasoning_strength", of_three); /* Muse's name for it */
    if (chat_template_mentions(template, "thinking_effort") && !json_get(variables, "thinking_effort"))
        set_nearest(probe, "thinking_effort", asked); /* Kimi's */
    if (harmony)
        json_set_text(variables, "reasoning_effort", of_three);
    else if (chat_template_mentions(template, "reasoning_effort"))
        set_nearest(probe, "reasoning_effort", asked);
    return 0;
}
