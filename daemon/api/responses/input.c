#include "api/responses/responses.h"

static void add_part(struct chat_body *body, const struct located *part)
{
    chat_body_map(body, *part);
    const char *type = chat_body_str(body, located_member(part, "type")).at;
    if (text_equal(type, "input_text") || text_equal(type, "output_text") || text_equal(type, "text"))
        chat_body_add_text(body, chat_body_str(body, located_member(part, "text")));
    else if (text_equal(type, "refusal"))
        chat_body_add_text(body, chat_body_str(body, located_member(part, "refusal")));
    else if (text_equal(type, "input_image") && !json_get(part->value, "file_id"))
        chat_body_add_image(body, "url", located_member(part, "image_url"));
    else if (chat_body_last_message(body, "tool")) /* a client cannot take back what a tool has returned */
        chat_body_add_text(body, str_of("[A file, which this model cannot read. Extract its text instead.]"));
    else if (!text_equal(type, "input_image") && !text_equal(type, "input_file"))
        chat_body_invalid(body, located_member(part, "type"), "must be input_text, output_text or input_image");
    else
        chat_body_unsupported(body, *part, "is a file, which moed cannot read; send its text, or an image_url");
}

static void add_content(struct chat_body *body, struct located content)
{
    if (!json_is_string(content.value) && !json_is_array(content.value))
        chat_body_invalid(body, content, "must be a string or a list of parts");
    chat_body_add_text(body, json_str(content.value));
    for (size_t i = 0; i < json_length(content.value); i++) {
        struct located part = located_item(&content, i);
        add_part(body, &part);
    }
}

/* A run of reasoning, messages and calls is one turn of the assistant. */
static void join_assistant(struct chat_body *body, const struct located *item)
{
    if (!chat_body_last_message(body, "assistant"))
        chat_body_add_message(body, "assistant", item);
}

static void add_message(struct chat_body *body, const struct located *item)
{
    static const char *const roles[] = { "user", "system", "developer" };
    struct located role = located_member(item, "role");
    if (str_is_any(json_str(role.value), roles, COUNT(roles))) {
        chat_body_add_message(body, json_str(role.value).at, item);
    } else {
        if (!str_is(json_str(role.value), "assistant"))
            chat_body_invalid(body, role, "must be user, assistant, system or developer");
        join_assistant(body, item);
    }
    add_content(body, located_member(item, "content"));
}

/* Reasoning from OpenAI's own models has only a summary that can be read. */
static void add_reasoning(struct chat_body *body, const struct located *item)
{
    struct located parts = located_member(item, json_length(json_get(item->value, "content")) ? "content" : "summary");
    for (size_t i = 0; i < json_length(parts.value); i++) {
        struct located part = located_item(&parts, i);
        join_assistant(body, item);
        chat_body_add_reasoning(body, chat_body_str(body, located_member(&part, "text")));
    }
}

static void add_call(struct chat_body *body, const struct located *item, bool custom)
{
    AUTO_FREE char *name = responses_tool_name(body, item);
    chat_body_str(body, located_member(item, "call_id"));
    AUTO(json_object) *arguments =
        custom ? json_set(NULL, "input", json_from_str(chat_body_str(body, located_member(item, "input"))))
               : json_object_get(json_get(item->value, "arguments"));
    join_assistant(body, item);
    chat_body_add_call(body, json_get(item->value, "call_id"), str_of(name), arguments);
}

static void add_item(struct chat_body *body, struct located item)
{
    /* The first holds tools, and the rest record the work of tools that moed leaves out. */
    static const char *const skipped[] = { "additional_tools", "web_search_call",  "image_generation_call",
                                           "local_shell_call", "tool_search_call", "tool_search_output" };
    chat_body_map(body, item);
    const char *type = json_text(item.value, "type", "message");
    if (text_equal(type, "message")) {
        add_message(body, &item);
    } else if (text_equal(type, "reasoning")) {
        add_reasoning(body, &item);
    } else if (text_equal(type, "function_call") || text_equal(type, "custom_tool_call")) {
        add_call(body, &item, text_equal(type, "custom_tool_call"));
    } else if (text_equal(type, "function_call_output") || text_equal(type, "custom_tool_call_output")) {
        json_share(chat_body_add_message(body, "tool", &item), "tool_call_id", item.value, "call_id");
        add_content(body, located_member(&item, "output"));
    } else if (text_equal(type, "item_reference")) {
        chat_body_unsupported(body, item,
                              "refers to a stored item, and moed stores none; send the item itself, as "
                              "clients do when store is false");
    } else if (text_equal(type, "compaction")) {
        chat_body_add_message(body, "user", &item);
        chat_body_add_text(
            body, str_of("[Another server summed up the earlier conversation, and that cannot be read here.]"));
    } else if (!str_is_any(str_of(type), skipped, COUNT(skipped))) {
        chat_body_unsupported(body, located_member(&item, "type"),
                              "must be message, reasoning, function_call, custom_tool_call, or the output of a call");
    }
}

void responses_read_input(struct chat_body *body)
{
    struct located instructions = located_field(body, "instructions"), input = located_field(body, "input");
    if (instructions.value && chat_body_str(body, instructions).size > 0) {
        chat_body_add_message(body, "system", &instructions);
        chat_body_add_text(body, json_str(instructions.value));
    }
    if (json_is_string(input.value)) {
        chat_body_add_message(body, "user", &input);
        chat_body_add_text(body, json_str(input.value));
    } else if (json_length(input.value) == 0) {
        chat_body_invalid(body, input, "must be a string, or a list of one item or more");
    }
    for (size_t i = 0; i < json_length(input.value) && !body->given.fault.code; i++)
        add_item(body, located_item(&input, i));
    json_set_text(body->sources, "messages", "input");
}
