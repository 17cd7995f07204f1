#include "text/adapt.h"

#include "text/jinja/jinja.h"
#include "text/message.h"

static bool has_role(const struct json_object *message, const char *role)
{
    return strcmp(json_text(message, "role", ""), role) == 0;
}

static void set_role(struct json_object *message, const char *role)
{
    json_set(message, "role", jinja_trusted_string(str_of(role)));
}

static struct json_object *shallow_copy(struct json_object *map)
{
    struct json_object *copy = json_object_new_object();
    json_object_object_foreach (map, key, member)
        json_set(copy, key, json_object_get(member));
    return copy;
}

static void set_default(struct json_object *variables, const char *name, bool value)
{
    if (!json_get(variables, name))
        json_set_flag(variables, name, value);
}

/* OpenAI's scale is longer than any model's. */
static int adapt_effort(const struct chat_template *template, struct json_object *variables, struct err *err)
{
    static const struct {
        const char *asked, *nearest;
    } efforts[] = { { "none", "low" },  { "minimal", "low" }, { "low", "low" }, { "medium", "medium" },
                    { "high", "high" }, { "xhigh", "high" },  { "max", "high" } };
    const char *asked = json_text(variables, "reasoning_effort", NULL), *nearest = NULL;
    if (!asked)
        return 0;
    for (size_t i = 0; i < COUNT(efforts); i++)
        if (strcmp(asked, efforts[i].asked) == 0)
            nearest = efforts[i].nearest;

    if (strcmp(asked, "none") == 0)
        set_default(variables, "enable_thinking", false);
    else if (nearest && strcmp(nearest, "high") != 0) /* Nemotron has one step down from its best, under either name */
        set_default(variables, chat_template_mentions(template, "low_effort") ? "low_effort" : "medium_effort", true);
    if (!chat_template_is_harmony(template))
        return 0;
    if (!nearest)
        return err_set(err, ERR_INVALID_REQUEST, "this model's reasoning_effort is low, medium or high");
    json_set_text(variables, "reasoning_effort", nearest);
    return 0;
}

/* gpt-oss's template trips over a function without one. */
static void fill_descriptions(struct json_object *tools)
{
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *function = json_get(json_item(tools, i), "function");
        if (json_get(function, "description"))
            continue;
        function = shallow_copy(function);
        json_set_text(function, "description", "");
        json_set(json_item(tools, i), "function", function);
    }
}

/* gpt-oss's template refuses a call that has both, and renders either as analysis. */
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

/* As Python's json.dumps() spells it, which is what models were tuned on. */
static void add_json(struct buf *out, struct json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    for (bool quoted = false; *text; text++) {
        size_t size = *text == '\\' ? 2 : 1;
        quoted ^= *text == '"';
        buf_add(out, (struct str){ text, size });
        if (!quoted && (*text == ',' || *text == ':'))
            buf_add(out, str_of(" "));
        text += size - 1;
    }
}

/* Granite's templates know no tool_calls: a call is content, after a marker, which that of 3.0 writes for a role. */
static void write_calls_as_content(struct json_object *message, bool has_role_for_it)
{
    AUTO(json_object) *list = json_object_new_array();
    struct json_object *calls = json_get(message, "tool_calls");
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *function = json_get(json_item(calls, i), "function"), *call = json_object_new_object();
        json_set(call, "name", json_object_get(json_get(function, "name")));
        json_set(call, "arguments", json_object_get(json_get(function, "arguments")));
        json_object_array_add(list, call);
    }
    AUTO_BUF struct buf text = { 0 };
    if (has_role_for_it)
        set_role(message, "assistant_tool_call");
    else
        buf_add(&text, json_str(json_get(message, "content")));
    size_t marker_at = text.size;
    buf_add(&text, str_of(has_role_for_it ? "" : "<|tool_call|>"));
    size_t marker_end = text.size;
    add_json(&text, list);
    json_set(message, "content", jinja_partly_trusted_string(buf_str(&text), marker_at, marker_end));
}

/* The index of the result of a call, among the messages from `first` to before `end`: by its id, else by its place. */
static size_t find_result(struct json_object *messages, size_t first, size_t end, struct json_object *call,
                          size_t place)
{
    const char *id = json_text(call, "id", "");
    for (size_t i = first; i < end && *id; i++)
        if (strcmp(json_text(json_item(messages, i), "tool_call_id", ""), id) == 0)
            return i;
    return first + place;
}

/* Moves the message at `at` to `out` as one for each call, each followed by its result. */
static void split_calls(struct json_object *messages, size_t at, struct json_object *out)
{
    struct json_object *message = json_item(messages, at), *calls = json_get(message, "tool_calls");
    size_t end = at + 1;
    while (has_role(json_item(messages, end), "tool"))
        end++;
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *turn = i == 0 ? shallow_copy(message) : json_object_new_object();
        struct json_object *one = json_object_new_array();
        json_object_array_add(one, json_object_get(json_item(calls, i)));
        json_set(turn, "tool_calls", one);
        json_set(turn, "role", json_object_get(json_get(message, "role")));
        json_object_array_add(out, turn);

        size_t result = find_result(messages, at + 1, MIN(end, at + 1 + MAX_CALLS), json_item(calls, i), i);
        if (result < end && json_item(messages, result)) {
            json_object_array_add(out, json_object_get(json_item(messages, result)));
            json_object_array_put_idx(messages, result, NULL);
        }
    }
}

/* The templates of gpt-oss and Llama 3 take one call in a message, and drop or refuse the others. */
static void give_each_call_a_turn(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (json_length(json_get(message, "tool_calls")) > 1)
            split_calls(messages, i, out);
        else if (message)
            json_object_array_add(out, json_object_get(message));
    }
    json_set(variables, "messages", out);
}

int adapt_variables(const struct chat_template *template, struct json_object *variables, struct err *err)
{
    bool harmony = chat_template_is_harmony(template);
    bool granite = chat_template_mentions(template, "<|tool_call|>") && !chat_template_mentions(template, "tool_calls");
    bool own_roles = granite && chat_template_mentions(template, "assistant_tool_call");
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (harmony && json_get(message, "tool_calls"))
            fold_content_into_thinking(message);
        if (granite && json_get(message, "tool_calls"))
            write_calls_as_content(message, own_roles);
        if (own_roles && has_role(message, "tool"))
            set_role(message, "tool_response");
    }
    if (harmony)
        fill_descriptions(json_get(variables, "tools"));
    if (chat_template_mentions(template, "tool_calls[0]"))
        give_each_call_a_turn(variables);
    return adapt_effort(template, variables, err);
}
