/* Reads the system prompt, the messages, the tools and the wish for thinking from a request to /v1/messages. */
#include "api/anthropic/anthropic.h"

/* The least budgets of thinking tokens that count as each effort. Claude Code's are 4,000, 10,000 and 31,999. */
enum { MEDIUM_BUDGET = 8000, HIGH_BUDGET = 16000 };

static const char *type_of(struct chat_body *body, const struct located *block)
{
    chat_body_map(body, *block);
    return chat_body_str(body, located_member(block, "type")).at;
}

static bool is_result(const struct json_object *block)
{
    return text_equal(json_text(block, "type", ""), "tool_result");
}

static void add_content(struct chat_body *body, struct located content, bool from_tool);

static void add_image(struct chat_body *body, const struct located *block)
{
    struct located source = located_member(block, "source");
    const char *type = type_of(body, &source), *key = text_equal(type, "url") ? "url" : "data";
    if (!text_equal(type, "url") && !text_equal(type, "base64"))
        chat_body_unsupported(body, located_member(&source, "type"),
                              "must be base64 or url, since moed keeps no files");
    chat_body_add_image(body, key, located_member(&source, key));
}

/* A client cannot take back what a tool has returned, so the model is told of a PDF that one did. */
static void add_document(struct chat_body *body, const struct located *block, bool from_tool)
{
    struct located source = located_member(block, "source");
    const char *type = type_of(body, &source);
    chat_body_add_text(body, json_str(json_get(block->value, "title")));
    chat_body_add_text(body, json_str(json_get(block->value, "context")));
    if (text_equal(type, "text"))
        chat_body_add_text(body, chat_body_str(body, located_member(&source, "data")));
    else if (text_equal(type, "content"))
        add_content(body, located_member(&source, "content"), from_tool);
    else if (from_tool)
        chat_body_add_text(body, str_of("[A PDF file, which this model cannot read. Extract its text instead.]"));
    else
        chat_body_unsupported(body, source, "is a PDF or a stored file, which moed cannot read; send its text");
}

/* A conversation that began at Anthropic may hold these. They are encrypted, or a record of that server's own work. */
static bool is_servers_own(const char *type)
{
    return text_equal(type, "redacted_thinking") || ends_with(type, "_tool_use") || ends_with(type, "_tool_result");
}

static void add_block(struct chat_body *body, const struct located *block, bool from_tool)
{
    const char *type = type_of(body, block);
    bool by_assistant = chat_body_last_message(body, "assistant") != NULL;
    if (text_equal(type, "text")) {
        chat_body_add_text(body, chat_body_str(body, located_member(block, "text")));
    } else if (text_equal(type, "image")) {
        add_image(body, block);
    } else if (text_equal(type, "document")) {
        add_document(body, block, from_tool);
    } else if (text_equal(type, "search_result")) {
        chat_body_add_text(body, json_str(json_get(block->value, "title")));
        chat_body_add_text(body, json_str(json_get(block->value, "source")));
        add_content(body, located_member(block, "content"), from_tool);
    } else if (text_equal(type, "tool_reference")) {
        AUTO_FREE char *text = xformat("The tool %s can now be called.", json_text(block->value, "tool_name", ""));
        chat_body_add_text(body, str_of(text));
    } else if (text_equal(type, "thinking") && by_assistant) {
        chat_body_add_reasoning(body, chat_body_str(body, located_member(block, "thinking")));
    } else if (text_equal(type, "tool_use") && by_assistant) {
        chat_body_str(body, located_member(block, "id"));
        chat_body_add_call(body, json_get(block->value, "id"), chat_body_str(body, located_member(block, "name")),
                           json_get(block->value, "input"));
    } else if (!is_servers_own(type)) {
        chat_body_invalid(body, located_member(block, "type"),
                          "must be text, image, document or search_result; or an assistant's thinking or tool_use; or "
                          "a user's tool_result");
    }
}

static void add_content(struct chat_body *body, struct located content, bool from_tool)
{
    if (!json_is_string(content.value) && !json_is_array(content.value))
        chat_body_invalid(body, content, "must be a string or a list of blocks");
    chat_body_add_text(body, json_str(content.value));
    for (size_t i = 0; i < json_length(content.value); i++) {
        struct located block = located_item(&content, i);
        add_block(body, &block, from_tool);
    }
}

static void add_result(struct chat_body *body, const struct located *block)
{
    struct json_object *message = chat_body_add_message(body, "tool", block);
    json_set(message, "tool_call_id", json_from_str(chat_body_str(body, located_member(block, "tool_use_id"))));
    if (json_flag(block->value, "is_error", false))
        chat_body_add_text(body, str_of("The call failed."));
    if (json_get(block->value, "content"))
        add_content(body, located_member(block, "content"), true);
}

/* Each result becomes a message of its own, and the rest of the turn follows those. */
static void add_user_blocks(struct chat_body *body, const struct located *message, const struct located *blocks)
{
    bool has_results = false;
    for (size_t i = 0; i < json_length(blocks->value); i++) {
        struct located block = located_item(blocks, i);
        if (is_result(block.value))
            add_result(body, &block);
        has_results |= is_result(block.value);
    }
    for (size_t i = 0; i < json_length(blocks->value); i++) {
        struct located block = located_item(blocks, i);
        if (is_result(block.value))
            continue;
        if (!chat_body_last_message(body, "user"))
            chat_body_add_message(body, "user", message);
        add_block(body, &block, has_results);
    }
}

/* Anthropic takes consecutive messages of one role as one turn. */
static void add_message(struct chat_body *body, struct located message)
{
    chat_body_map(body, message);
    struct located role = located_member(&message, "role"), content = located_member(&message, "content");
    const char *name = json_str(role.value).at;
    if (!text_equal(name, "user") && !text_equal(name, "assistant") && !text_equal(name, "system")) {
        chat_body_invalid(body, role, "must be user, assistant or system");
    } else if (text_equal(name, "user") && json_length(content.value) > 0) {
        add_user_blocks(body, &message, &content);
    } else {
        if (!chat_body_last_message(body, name))
            chat_body_add_message(body, name, &message);
        add_content(body, content, false);
    }
}

/* Claude Code's first block is for Anthropic's accounts. It differs between conversations, and would spoil the prefix
 * cache. */
static void add_system(struct chat_body *body, struct located system)
{
    size_t first = starts_with(json_text(json_item(system.value, 0), "text", ""), "x-anthropic-billing-header:");
    if (system.value && !json_is_string(system.value) && !json_is_array(system.value))
        chat_body_invalid(body, system, "must be a string or a list of text blocks");
    if (json_str(system.value).size == 0 && json_length(system.value) <= first)
        return;
    chat_body_add_message(body, "system", &system);
    chat_body_add_text(body, json_str(system.value));
    for (size_t i = first; i < json_length(system.value); i++) {
        struct located block = chat_body_map(body, located_item(&system, i));
        chat_body_add_text(body, chat_body_str(body, located_member(&block, "text")));
    }
}

static void add_tools(struct chat_body *body, struct located tools)
{
    for (size_t i = 0; i < json_length(tools.value); i++) {
        struct located tool = chat_body_map(body, located_item(&tools, i));
        if (!text_equal(json_text(tool.value, "type", "custom"), "custom"))
            chat_body_unsupported(body, located_member(&tool, "type"),
                                  "names one of Anthropic's own tools, such as its web search, which moed does not "
                                  "have; offer tools with an input_schema");
        chat_body_add_tool(body, chat_body_str(body, located_member(&tool, "name")), &tool, "input_schema");
    }
}

static void read_tool_choice(struct chat_body *body, struct located choice)
{
    const char *type = type_of(body, &choice);
    if (text_equal(type, "tool")) {
        struct json_object *name = json_from_str(chat_body_str(body, located_member(&choice, "name")));
        json_set(body->fields, "tool_choice", json_set(NULL, "function", json_set(NULL, "name", name)));
    } else if (text_equal(type, "auto") || text_equal(type, "none") || text_equal(type, "any")) {
        json_set_text(body->fields, "tool_choice", text_equal(type, "any") ? "required" : type);
    } else {
        chat_body_invalid(body, located_member(&choice, "type"), "must be auto, any, tool or none");
    }
    if (json_flag(choice.value, "disable_parallel_tool_use", false))
        json_set_flag(body->fields, "parallel_tool_calls", false);
}

static bool read_thinking(struct chat_body *body, struct located thinking)
{
    static const char *const types[] = { "enabled", "disabled", "adaptive", "between_tools" };
    const char *type = thinking.value ? type_of(body, &thinking) : "disabled";
    if (!str_is_any(str_of(type), types, COUNT(types)))
        chat_body_invalid(body, located_member(&thinking, "type"), "must be enabled, adaptive or disabled");
    bool wanted = !text_equal(type, "disabled");
    struct json_object *effort = json_get(json_get(body->given.map, "output_config"), "effort");
    int64_t budget = json_integer(thinking.value, "budget_tokens", 0);
    const char *word = !wanted                   ? "none"
                       : budget >= HIGH_BUDGET   ? "high"
                       : budget >= MEDIUM_BUDGET ? "medium"
                       : budget > 0              ? "low"
                                                 : NULL;
    AUTO(json_object) *implied = word ? json_object_new_string(word) : NULL;
    chat_body_set_reasoning(body, wanted && effort ? effort : implied, "output_config.effort");
    return wanted;
}

bool messages_read_conversation(struct chat_body *body)
{
    struct located messages = chat_body_list(body, located_field(body, "messages"));
    if (json_length(messages.value) == 0)
        chat_body_invalid(body, messages, "must hold at least one message");
    add_system(body, located_field(body, "system"));
    for (size_t i = 0; i < json_length(messages.value) && !body->given.fault.code; i++)
        add_message(body, located_item(&messages, i));
    chat_body_continue_last(body);
    add_tools(body, chat_body_list(body, located_field(body, "tools")));
    if (json_get(body->given.map, "tool_choice"))
        read_tool_choice(body, located_field(body, "tool_choice"));
    chat_body_refuse(body, "mcp_servers", "have the client run the servers, and offer their tools");
    chat_body_refuse(body, "container", "have the client run the code");
    chat_body_pass(body, (const char *[]){ "chat_template_kwargs", "cache_salt", NULL });
    return read_thinking(body, located_field(body, "thinking"));
}
