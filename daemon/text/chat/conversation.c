#include "text/chat/conversation.h"

#include "proto/util/mem.h"
#include "text/chat/adapt/messages.h"
#include "text/jinja/jinja.h"
#include "text/parse/scan.h"

enum { MAX_DEPTH = 100 };

/* Where a value is in the request: a member of its parent, or without a key an item. */
struct place {
    const struct place *parent;
    const char *key;
    size_t index;
};

#define MEMBER(parent, key) (&(const struct place){ parent, key, 0 })
#define ITEM(parent, index) (&(const struct place){ parent, NULL, index })

/* Makes *ret from an item of a list. */
typedef int convert_item(struct json_object *item, const struct place *place, struct json_object **ret,
                         struct err *err);

static void spell_place(struct buf *out, const struct place *place)
{
    if (place->parent)
        spell_place(out, place->parent);
    if (place->key)
        buf_format(out, "%s%s", place->parent ? "." : "", place->key);
    else
        buf_format(out, "[%zu]", place->index);
}

static int refuse(struct err *err, enum err_code code, const struct place *place, const char *problem)
{
    AUTO_BUF struct buf name = { 0 };
    spell_place(&name, place);
    name.size = str_valid_utf8((struct str){ name.at, MIN(name.size, sizeof err->msg / 4) });
    name.at[name.size] = 0;
    return err_param(err, code, name.at, "%s", problem);
}

static int invalid(struct err *err, const struct place *place, const char *problem)
{
    return refuse(err, ERR_INVALID_REQUEST, place, problem);
}

/* Lua cannot tell an empty list from an empty map. */
static bool is_empty_list(const struct json_object *value)
{
    return json_is_array(value) && json_length(value) == 0;
}

/* Returns MEDIUM_COUNT for anything but a media part. */
static enum medium medium_of(const struct json_object *part)
{
    enum medium medium = 0;
    while (medium < MEDIUM_COUNT && strcmp(json_text(part, "type", ""), medium_part(medium)) != 0)
        medium++;
    return medium;
}

/* Some clients give a URL with no map around it. */
static bool read_part(const struct json_object *given, struct media_part *part)
{
    if ((part->medium = medium_of(given)) == MEDIUM_COUNT)
        return false;
    struct json_object *value = json_get(given, medium_part(part->medium));
    struct json_object *url = json_is_string(value) ? value : json_get(value, "url"), *data = json_get(value, "data");
    if (json_is_string(url) == json_is_string(data))
        return false;
    struct json_object *fps = json_get(value, "fps") ?: json_get(given, "fps");
    if (fps)
        part->fps = json_is_number(fps) && json_object_get_double(fps) > 0 ? json_object_get_double(fps) : -1;
    part->filename = json_str(json_get(value, "filename"));
    *(json_is_string(url) ? &part->url : &part->data) = json_str(json_is_string(url) ? url : data);
    return true;
}

/* The index of the first message that the user has just sent. Clients put a tool's media in the message that follows
 * its result, so that one does not count. A last assistant message is one to be scored or continued. */
static size_t find_new_input(const struct json_object *messages)
{
    size_t first =
        json_length(messages) - message_has_role(json_item(messages, json_length(messages) - 1), "assistant");
    while (first > 0 && !message_has_role(json_item(messages, first - 1), "assistant") &&
           !message_has_role(json_item(messages, first - 1), "tool"))
        first--;
    return first + message_has_role(json_item(messages, first - 1), "tool");
}

struct media_parts conversation_find_media(const struct json_object *messages)
{
    struct media_parts parts = { 0 };
    size_t new_input = find_new_input(messages);
    for (size_t message = 0; message < json_length(messages); message++) {
        const struct json_object *content = json_get(json_item(messages, message), "content");
        for (size_t index = 0; index < json_length(content); index++) {
            struct media_part part = { .message = message, index, .is_history = message < new_input };
            if (!read_part(json_item(content, index), &part))
                continue;
            GROW(parts.each, parts.capacity, parts.count + 1);
            parts.each[parts.count++] = part;
        }
    }
    return parts;
}

struct json_object *conversation_omit_media(struct json_object *messages, struct media_parts *media)
{
    struct json_object *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++)
        json_object_array_add(out, json_object_get(json_item(messages, i)));
    size_t kept = 0;
    for (const struct media_part *part = media->each; part < media->each + media->count; part++) {
        if (!part->omitted_since) {
            media->each[kept++] = *part;
            continue;
        }
        struct json_object *given = json_item(messages, part->message), *content = json_get(given, "content");
        if (json_item(out, part->message) == given) {
            struct json_object *copy = json_share_all(NULL, given), *parts = json_add_array(copy, "content");
            for (size_t i = 0; i < json_length(content); i++)
                json_object_array_add(parts, json_object_get(json_item(content, i)));
            json_object_array_put_idx(out, part->message, copy);
        }
        AUTO_FREE char *note = xformat("[%s omitted: %s]", medium_name(part->medium), part->omitted_since);
        json_object_array_put_idx(json_get(json_item(out, part->message), "content"), part->index,
                                  json_set_text(json_set_text(NULL, "type", "text"), "text", note));
    }
    media->count = kept;
    return out;
}

static bool is_in_content(const struct place *place)
{
    const struct place *list = place->parent, *message = list ? list->parent : NULL;
    return message && list->key && strcmp(list->key, "content") == 0 && message->parent && !message->parent->parent &&
           strcmp(message->parent->key, "messages") == 0;
}

/* A medium may be bytes, and never reaches the template. */
static int check_text(struct json_object *value, const struct place *place, int depth, struct err *err)
{
    if (is_in_content(place) && medium_of(value) < MEDIUM_COUNT)
        return 0;
    if (depth > MAX_DEPTH)
        return invalid(err, place, "is nested too deeply");
    if (!str_is_utf8(json_str(value)))
        return invalid(err, place, "is not valid UTF-8");
    for (size_t i = 0; i < json_length(value); i++)
        if (check_text(json_item(value, i), ITEM(place, i), depth + 1, err) < 0)
            return -1;
    if (!json_is_object(value))
        return 0;
    json_object_object_foreach (value, key, member) {
        if (!str_is_utf8(str_of(key)))
            return invalid(err, place, "has a key that is not valid UTF-8");
        if (check_text(member, MEMBER(place, key), depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

static int check_string(const struct json_object *map, const char *key, bool required, const struct place *place,
                        struct err *err)
{
    const struct json_object *value = json_get(map, key);
    return json_is_string(value) || (!value && !required) ? 0 : invalid(err, MEMBER(place, key), "must be a string");
}

/* A new map with the same members, so that some can be replaced. */
static struct json_object *copy_map(struct json_object *map, bool keep_nulls)
{
    struct json_object *copy = json_object_new_object();
    json_object_object_foreach (map, key, member)
        if (member || keep_nulls)
            json_set(copy, key, json_object_get(member));
    return copy;
}

/* Puts a copy in place of a member that is a map, and returns the copy, borrowed. */
static struct json_object *unshare_member(struct json_object *map, const char *key)
{
    struct json_object *member = json_get(map, key);
    struct json_object *copy = json_is_object(member) ? copy_map(member, true) : json_object_new_object();
    json_set(map, key, copy);
    return copy;
}

/* *ret is NULL for a list that is null or empty: clients send both, and templates take either for one with items. */
static int convert_list(struct json_object *list, const struct place *place, convert_item *convert,
                        struct json_object **ret, struct err *err)
{
    if (list && !json_is_array(list))
        return invalid(err, place, "must be a list");
    AUTO(json_object) *converted = json_length(list) > 0 ? json_object_new_array() : NULL;
    for (size_t i = 0; i < json_length(list); i++) {
        struct json_object *item;
        if (!json_is_object(json_item(list, i)))
            return invalid(err, ITEM(place, i), "must be a map");
        if (convert(json_item(list, i), ITEM(place, i), &item, err) < 0)
            return -1;
        json_object_array_add(converted, item);
    }
    *ret = TAKE(converted);
    return 0;
}

/* A tool and a call of one are both {type: "function", function: {name, ...}}. */
static int check_function(const struct json_object *wrapper, const struct place *place, struct err *err)
{
    if (check_string(wrapper, "type", false, place, err) < 0)
        return -1;
    if (strcmp(json_text(wrapper, "type", "function"), "function") != 0)
        return refuse(err, ERR_UNSUPPORTED, MEMBER(place, "type"), "can only be \"function\"");
    if (!json_is_object(json_get(wrapper, "function")))
        return invalid(err, MEMBER(place, "function"), "must be a map");
    return check_string(json_get(wrapper, "function"), "name", true, MEMBER(place, "function"), err);
}

static int convert_tool(struct json_object *tool, const struct place *place, struct json_object **ret, struct err *err)
{
    const struct place *inner = MEMBER(place, "function");
    if (check_function(tool, place, err) < 0 ||
        check_string(json_get(tool, "function"), "description", false, inner, err) < 0)
        return -1;
    if (json_flag(tool, "defer_loading", false) || json_flag(json_get(tool, "function"), "defer_loading", false))
        return refuse(err, ERR_UNSUPPORTED, MEMBER(place, "defer_loading"), "is not supported; leave it out");
    struct json_object *strict = json_get(json_get(tool, "function"), "strict");
    if (strict && !json_object_is_type(strict, json_type_boolean))
        return invalid(err, MEMBER(inner, "strict"), "must be true or false");
    struct json_object *schema = json_get(json_get(tool, "function"), "parameters");
    if (schema && !json_is_object(schema) && !is_empty_list(schema))
        return invalid(err, MEMBER(inner, "parameters"), "must be a map");

    *ret = copy_map(tool, true);
    if (schema)
        schema = unshare_member(unshare_member(*ret, "function"), "parameters");
    if (is_empty_list(json_get(schema, "properties")))
        unshare_member(schema, "properties");
    return 0;
}

/* Templates take only an object. Arguments that are anything else, such as JSON that a limit cut, become the one member
 * of an object. A client sends them back in every turn, so to refuse them would end its conversation. */
static struct json_object *convert_arguments(struct json_object *given)
{
    AUTO(json_object) *arguments = json_is_string(given) ? NULL : json_object_get(given);
    struct err ignored;
    bool readable = is_blank(json_str(given)) || (json_parse(json_str(given), &arguments, &ignored) == 0 &&
                                                  check_text(arguments, MEMBER(NULL, "arguments"), 0, &ignored) == 0);
    if (readable && json_is_object(arguments))
        return TAKE(arguments);
    if (readable && (!arguments || is_empty_list(arguments)))
        return json_object_new_object();
    return json_set(NULL, "invalid_arguments", json_object_get(given));
}

static int convert_call(struct json_object *call, const struct place *place, struct json_object **ret, struct err *err)
{
    if (check_function(call, place, err) < 0 || check_string(call, "id", false, place, err) < 0)
        return -1;
    *ret = copy_map(call, true);
    json_set(unshare_member(*ret, "function"), "arguments",
             convert_arguments(json_get(json_get(call, "function"), "arguments")));
    return 0;
}

/* Anthropic's `thinking` is a string, and Mistral's a list of text parts. A redacted part has none. */
static void add_thinking(struct buf *reasoning, const struct json_object *part)
{
    struct json_object *thinking = json_get(part, "thinking") ?: json_get(part, "text");
    buf_add(reasoning, json_str(thinking));
    for (size_t i = 0; i < json_length(thinking); i++)
        buf_add(reasoning, json_str(json_get(json_item(thinking, i), "text")));
}

static bool is_thinking(const struct json_object *part)
{
    static const char *const types[] = { "thinking", "redacted_thinking", "reasoning" };
    return str_is_any(json_str(json_get(part, "type")), types, COUNT(types));
}

/* Adds a content part to `parts` in the form that templates know, and its text, if any, to `text`. */
static int add_part(struct json_object *parts, struct buf *text, const struct json_object *given,
                    const struct place *place, struct err *err)
{
    if (!json_is_object(given))
        return invalid(err, place, "must be a map");
    if (check_string(given, "type", true, place, err) < 0)
        return -1;
    const char *type = json_text(given, "type", "");
    struct json_object *part = json_object_new_object();
    json_object_array_add(parts, part);
    enum medium medium = medium_of(given);
    json_set_text(part, "type", medium < MEDIUM_COUNT ? medium_name(medium) : "text");
    if (medium < MEDIUM_COUNT)
        return read_part(given, &(struct media_part){ 0 })
                   ? 0
                   : invalid(err, MEMBER(place, type), "must be a map with either a url or data");
    if (strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0)
        return invalid(err, MEMBER(place, "type"), "must be text, image_url, video_url or input_audio");
    if (check_string(given, type, true, place, err) < 0)
        return -1;
    json_set(part, "text", json_object_get(json_get(given, type)));
    buf_add(text, json_str(json_get(given, type)));
    return 0;
}

/* Most templates take only a string, and those that take parts put nothing between texts. */
static int convert_content(struct json_object *message, const struct place *place, struct err *err)
{
    struct json_object *content = json_get(message, "content");
    bool assistant = str_is(json_str(json_get(message, "role")), "assistant");
    if (!content && str_is(json_str(json_get(message, "role")), "tool"))
        content = json_get(json_set_text(message, "content", ""), "content");
    if (json_is_string(content) || (!content && assistant))
        return 0;
    if (!json_is_array(content))
        return invalid(err, place, "must be a string or a list of parts");
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf reasoning = { 0 };
    AUTO(json_object) *parts = json_object_new_array();
    bool media = false;
    for (size_t i = 0; i < json_length(content); i++) {
        if (assistant && is_thinking(json_item(content, i))) {
            add_thinking(&reasoning, json_item(content, i));
            /* An empty text stands in for it, since media are found by their index. */
            json_object_array_add(parts, json_set_text(json_set_text(NULL, "type", "text"), "text", ""));
        } else if (add_part(parts, &text, json_item(content, i), ITEM(place, i), err) < 0) {
            return -1;
        }
        media |= medium_of(json_item(content, i)) < MEDIUM_COUNT;
    }
    if (reasoning.size > 0 && json_str(json_get(message, "reasoning_content")).size == 0)
        json_set(message, "reasoning_content", json_from_str(buf_str(&reasoning)));
    json_set(message, "content", media ? TAKE(parts) : json_from_str(buf_str(&text)));
    return 0;
}

/* Clients and templates differ in the key that they keep reasoning under. */
static int convert_reasoning(struct json_object *message, const struct place *place, struct err *err)
{
    static const char *const names[] = { "reasoning_content", "thinking", "reasoning" };
    struct json_object *reasoning = NULL;
    for (size_t i = 0; i < COUNT(names); i++) {
        if (check_string(message, names[i], false, place, err) < 0)
            return -1;
        reasoning = reasoning ? reasoning : json_get(message, names[i]);
    }
    if (reasoning && !json_get(message, "thinking"))
        json_set(message, "thinking", json_object_get(reasoning));
    if (reasoning)
        json_set(message, "reasoning_content", json_object_get(reasoning));
    return 0;
}

/* No template knows OpenAI's `refusal`, which is what the assistant said in place of content. */
static void show_refusal(struct json_object *message)
{
    struct json_object *content = json_get(message, "content");
    struct str refusal = json_str(json_get(message, "refusal"));
    if (refusal.size == 0)
        return;
    if (json_is_array(content)) {
        json_object_array_add(content, json_set(json_set_text(NULL, "type", "text"), "text", json_from_str(refusal)));
        return;
    }
    AUTO_BUF struct buf text = { 0 };
    buf_add(&text, json_str(content));
    buf_add(&text, refusal);
    json_set(message, "content", json_from_str(buf_str(&text)));
}

/* Templates spell markers as '<|' + role + '|>', so a role that a marker may be named for must not be literal. */
static void trust_standard_role(struct json_object *message)
{
    static const char *const roles[] = { "system", "developer", "user", "assistant", "tool" };
    struct str role = json_str(json_get(message, "role"));
    if (str_is_any(role, roles, COUNT(roles)))
        json_set(message, "role", jinja_trusted_string(role));
}

static int convert_message(struct json_object *given, const struct place *place, struct json_object **ret,
                           struct err *err)
{
    AUTO(json_object) *message = copy_map(given, false); /* transformers drops null members */
    struct json_object *calls = NULL;
    if (json_length(json_get(message, "images")) > 0) /* Ollama's */
        return refuse(err, ERR_UNSUPPORTED, MEMBER(place, "images"),
                      "is not taken; put image_url parts in the content");
    if (json_get(message, "function_call"))
        return refuse(err, ERR_UNSUPPORTED, MEMBER(place, "function_call"), "is not supported; use tool_calls");
    if (json_get(message, "audio"))
        return refuse(err, ERR_UNSUPPORTED, MEMBER(place, "audio"), "is not supported; send its transcript as content");
    if (check_string(message, "refusal", false, place, err) < 0 ||
        check_string(message, "role", true, place, err) < 0 || check_string(message, "name", false, place, err) < 0 ||
        check_string(message, "tool_call_id", false, place, err) < 0 ||
        convert_content(message, MEMBER(place, "content"), err) < 0 || convert_reasoning(message, place, err) < 0 ||
        convert_list(json_get(message, "tool_calls"), MEMBER(place, "tool_calls"), convert_call, &calls, err) < 0)
        return -1;
    if (calls)
        json_set(message, "tool_calls", calls);
    else
        json_object_object_del(message, "tool_calls");
    show_refusal(message);
    trust_standard_role(message);
    *ret = TAKE(message);
    return 0;
}

static int share_item(struct json_object *item, UNUSED const struct place *place, struct json_object **ret,
                      UNUSED struct err *err)
{
    *ret = json_object_get(item);
    return 0;
}

static int add_list(struct json_object *variables, const char *name, struct json_object *list, convert_item *convert,
                    struct err *err)
{
    struct json_object *converted;
    if (check_text(list, MEMBER(NULL, name), 0, err) < 0 ||
        convert_list(list, MEMBER(NULL, name), convert, &converted, err) < 0)
        return -1;
    json_set(variables, name, converted);
    return 0;
}

static int add_extras(struct json_object *variables, struct json_object *extras, struct err *err)
{
    const struct place *place = MEMBER(NULL, "chat_template_kwargs");
    if (!extras || is_empty_list(extras))
        return 0;
    if (!json_is_object(extras))
        return invalid(err, place, "must be a map");
    if (check_text(extras, place, 0, err) < 0)
        return -1;
    json_object_object_foreach (extras, key, member) {
        if (strcmp(key, "messages") == 0 || strcmp(key, "tools") == 0 ||
            (strcmp(key, "continue_final_message") == 0 && json_object_get_boolean(member)))
            return invalid(err, MEMBER(place, key), "cannot be set; it is an option of its own");
        json_set(variables, key, json_object_get(member));
    }
    return 0;
}

static void correct_media(struct json_object *messages, const struct media_parts *media)
{
    for (const struct media_part *part = media->each; part < media->each + media->count; part++) {
        struct json_object *shown = json_item(json_get(json_item(messages, part->message), "content"), part->index);
        json_set_text(shown, "type", part->spelling ? "text" : medium_name(part->medium));
        if (part->spelling)
            json_set(shown, "text", jinja_trusted_string(str_of(part->spelling)));
    }
}

int conversation_add_variables(const struct chat_input *input, struct json_object *variables, struct err *err)
{
    if (!input->messages || is_empty_list(input->messages))
        return invalid(err, MEMBER(NULL, "messages"), "must hold at least one message");
    json_set_flag(variables, "add_generation_prompt", input->add_generation_prompt);
    if (add_list(variables, "messages", input->messages, convert_message, err) < 0 ||
        add_list(variables, "tools", input->tools, convert_tool, err) < 0 ||
        add_list(variables, "documents", input->documents, share_item, err) < 0 ||
        add_extras(variables, input->variables, err) < 0)
        return -1;
    if (input->media)
        correct_media(json_get(variables, "messages"), input->media);
    if (!input->reasoning_effort)
        return 0;
    json_set_text(variables, "reasoning_effort", input->reasoning_effort);
    return check_text(json_get(variables, "reasoning_effort"), MEMBER(NULL, "reasoning_effort"), 0, err);
}

bool conversation_fill_content(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages");
    bool filled = false;
    for (size_t i = 0; i < json_length(messages); i++) {
        if (json_get(json_item(messages, i), "content"))
            continue;
        json_set_text(json_item(messages, i), "content", "");
        filled = true;
    }
    return filled;
}
