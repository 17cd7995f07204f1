/* calls.c: the assistant's earlier calls, in a form that the template shows. */
#include "text/chat/adapt/steps.h"
#include "text/chat/format.h"

/* gpt-oss's template refuses a call that has both content and thinking, and renders either as analysis. */
static void fold_content_into_thinking(struct json_object *message)
{
    struct str thinking = json_str(json_get(message, "thinking")), content = json_str(json_get(message, "content"));
    if (thinking.size == 0 || content.size == 0)
        return;
    AUTO_BUF struct buf both = { 0 };
    buf_add(&both, thinking);
    buf_add(&both, str_of("\n\n"));
    buf_add(&both, content);
    json_set(message, "thinking", json_from_str(buf_str(&both)));
    json_set_text(message, "content", "");
}

static void write_arguments_as_text(struct json_object *calls)
{
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *function = json_get(json_item(calls, i), "function");
        AUTO_BUF struct buf text = { 0 };
        content_add_json(&text, json_get(function, "arguments"));
        json_set(function, "arguments", json_from_str(buf_str(&text)));
    }
}

/* For a template that shows a message's calls or its content: the content becomes a message of its own, before them. */
static void give_content_a_turn(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i), *content = json_get(message, "content");
        if (json_get(message, "tool_calls") && message_has_content(message)) {
            json_object_array_add(out, message_new("assistant", json_object_get(content)));
            json_set_text(message, "content", "");
        }
        json_object_array_add(out, json_object_get(message));
    }
    json_set(variables, "messages", out);
}

/* Adds the message at `at` to `out` as one for each call, each followed by its result. The results are in the calls'
 * order. Returns the index after the last that it took. */
static size_t split_calls(struct json_object *messages, size_t at, struct json_object *out)
{
    struct json_object *message = json_item(messages, at++), *calls = json_get(message, "tool_calls");
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *turn = i == 0 ? json_share_all(NULL, message) : json_object_new_object();
        struct json_object *call = json_item(calls, i), *result = json_item(messages, at);
        json_object_array_add(json_add_array(turn, "tool_calls"), json_object_get(call));
        json_share(turn, "role", message, "role");
        json_object_array_add(out, turn);
        if (message_has_role(result, "tool") &&
            json_object_equal(json_get(result, "tool_call_id"), json_get(call, "id")))
            json_object_array_add(out, json_object_get(json_item(messages, at++)));
    }
    return at;
}

/* The templates of gpt-oss and Llama 3 take one call in a message, and drop or refuse the others. */
static void give_each_call_a_turn(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages);) {
        if (json_length(json_get(json_item(messages, i), "tool_calls")) > 1)
            i = split_calls(messages, i, out);
        else
            json_object_array_add(out, json_object_get(json_item(messages, i++)));
    }
    json_set(variables, "messages", out);
}

void adapt_calls(const struct chat_template *template, const struct tokenizer *tokenizer, const struct probe *probe)
{
    struct json_object *variables = probe->variables;
    bool harmony = chat_template_is_harmony(template);
    bool granite = chat_template_mentions(template, "<|tool_call|>") && !chat_template_mentions(template, "tool_calls");
    bool own_roles = granite && chat_template_mentions(template, "assistant_tool_call"); /* Granite 3.0 */
    struct omissions omits = granite ? (struct omissions){ true, own_roles } : probe_call(probe);
    if (omits.content_beside_call && !harmony && (granite || probe_takes_answer_before_call(probe)))
        give_content_a_turn(variables);
    struct call_writer writer = { own_roles ? NULL
                                  : granite ? &common_tool_formats[FORMAT_GRANITE]
                                            : chat_format_unshown_calls(template, tokenizer) };
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (!json_get(message, "tool_calls"))
            continue;
        if (harmony)
            fold_content_into_thinking(message);
        if (omits.call)
            adapt_write_calls(&writer, message);
        else if (probe->needs.arguments_as_text)
            write_arguments_as_text(json_get(message, "tool_calls"));
        if (own_roles)
            message_set_role(message, "assistant_tool_call");
    }
    if (chat_template_mentions(template, "tool_calls[0]"))
        give_each_call_a_turn(variables);
    if (own_roles || omits.result)
        messages_replace_role(variables, 0, SIZE_MAX, "tool", own_roles ? "tool_response" : "user");
}
