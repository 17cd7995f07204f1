#include "text/chat/adapt.h"

#include "text/chat/adapt/steps.h"
#include "text/parse/scan.h"

static bool has_calls(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = 0; i < json_length(messages); i++)
        if (json_get(json_item(messages, i), "tool_calls"))
            return true;
    return messages_have_role(variables, 0, "tool");
}

static bool has_reasoning(const struct json_object *message)
{
    return message_has_role(message, "assistant") && json_str(json_get(message, "reasoning_content")).size > 0;
}

static bool is_empty_answer(const struct json_object *message)
{
    return message_has_role(message, "assistant") && !message_has_content(message) && !json_get(message, "tool_calls");
}

static void move_reasoning_into_content(struct json_object *message)
{
    struct json_object *content = json_get(message, "content"), *parts = json_object_new_array();
    struct json_object *reasoning = json_object_get(json_get(message, "reasoning_content"));
    json_object_array_add(parts, json_set(json_set_text(NULL, "type", "thinking"), "thinking", reasoning));
    for (size_t i = 0; i < json_length(content); i++)
        json_object_array_add(parts, json_object_get(json_item(content, i)));
    if (json_str(content).size > 0)
        content_add_text(parts, json_object_get(content));
    json_set(message, "content", parts);
}

static bool any_message(struct json_object *messages, bool (*matches)(const struct json_object *message))
{
    for (size_t i = 0; i < json_length(messages); i++)
        if (matches(json_item(messages, i)))
            return true;
    return false;
}

/* Mistral's templates read reasoning only from the content's parts. */
static void adapt_reasoning(const struct probe *probe)
{
    struct json_object *messages = json_get(probe->variables, "messages");
    if (!any_message(messages, has_reasoning) || !probe_wants_thinking_parts(probe))
        return;
    for (size_t i = 0; i < json_length(messages); i++)
        if (has_reasoning(json_item(messages, i)))
            move_reasoning_into_content(json_item(messages, i));
}

/* A reply may be empty, and some templates refuse that. They get an empty text part, or failing that a space. */
static void adapt_empty_answers(const struct probe *probe)
{
    struct json_object *messages = json_get(probe->variables, "messages");
    if (!any_message(messages, is_empty_answer) || probe_takes_empty_answer(probe))
        return;
    bool as_part = probe_takes_text_parts(probe);
    for (size_t i = 0; i < json_length(messages); i++) {
        if (!is_empty_answer(json_item(messages, i)))
            continue;
        struct json_object *content = as_part ? json_object_new_array() : json_object_new_string(" ");
        if (as_part)
            content_add_text(content, json_object_new_string(""));
        json_set(json_item(messages, i), "content", content);
    }
}

/* A text that is being continued has a trusted tag, and is left as it is. */
static void break_headers(struct json_object *message, const char *key)
{
    static const char channel[] = "<|channel|>";
    struct str rest = json_str(json_get(message, key));
    AUTO_BUF struct buf text = { 0 };
    if (jinja_has_trusted_part(json_get(message, key)))
        return;
    for (const char *at; (at = memmem(rest.at, rest.size, channel, strlen(channel)));) {
        size_t size = (size_t)(at - rest.at) + strlen(channel);
        buf_add(&text, (struct str){ rest.at, size });
        rest = str_from(rest, size);
        if (str_begins(rest, "analysis<|message|>") || str_begins(rest, "final<|message|>"))
            buf_add(&text, str_of("\u2060"));
    }
    if (text.size == 0)
        return;
    buf_add(&text, rest);
    json_set(message, key, json_from_str(buf_str(&text)));
}

/* gpt-oss's template refuses an assistant's text that spells the header of a message, as a reply about harmony does.
 * A word joiner, which is invisible, goes before the channel's name. */
static void adapt_spelt_headers(struct json_object *messages)
{
    for (size_t i = 0; i < json_length(messages); i++) {
        if (!message_has_role(json_item(messages, i), "assistant"))
            continue;
        break_headers(json_item(messages, i), "content");
        break_headers(json_item(messages, i), "thinking");
    }
}

static void fill_reasoning(struct json_object *messages)
{
    for (size_t i = 0; i < json_length(messages); i++)
        if (message_has_role(json_item(messages, i), "assistant") &&
            !json_get(json_item(messages, i), "reasoning_content"))
            json_set_text(json_item(messages, i), "reasoning_content", "");
}

int adapt_variables(const struct chat_template *template, const struct jinja *parsed, const struct tokenizer *tokenizer,
                    struct json_object *variables, struct err *err)
{
    struct probe probe = { parsed, variables };
    /* A template may fail on the tools or on the effort, and then no probe can tell anything else. */
    AUTO(json_object) *effort = json_object_get(json_get(variables, "reasoning_effort"));
    json_object_object_del(variables, "reasoning_effort");
    adapt_tools(&probe);
    if (effort)
        json_set(variables, "reasoning_effort", TAKE(effort));
    if (adapt_effort(template, &probe, err) < 0)
        return -1;

    bool calls = has_calls(variables);
    probe_learn_needs(&probe, calls);
    if (adapt_check_roles(&probe, err) < 0)
        return -1;
    adapt_instructions(template, &probe);
    adapt_answers_in_a_row(&probe);
    if (calls) {
        adapt_results(template, &probe);
        adapt_calls(template, tokenizer, &probe);
    }
    adapt_turns(&probe);
    adapt_reasoning(&probe);
    if (chat_template_is_harmony(template))
        adapt_spelt_headers(json_get(variables, "messages"));
    adapt_empty_answers(&probe);
    if (probe.needs.reasoning)
        fill_reasoning(json_get(variables, "messages"));
    return 0;
}

struct json_object *adapt_for_remote(struct json_object *messages)
{
    struct json_object *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *given = json_item(messages, i);
        bool developer = message_has_role(given, "developer");
        json_object_array_add(out, developer ? json_share_all(NULL, given) : json_object_get(given));
        if (developer)
            json_set_text(json_item(out, i), "role", "system");
    }
    return out;
}
