#include "text/parse/calls.h"

#include "proto/util/mem.h"
#include "text/parse/scan.h"
#include "text/parse/tools.h"
#include "text/tool_format.h"

#include <ctype.h>

enum { MAX_NAME = 128 };

static const char *const ARGUMENT_KEYS[] = { "\"arguments\"", "\"parameters\"", "\"args\"" };

static void take_fence(struct str *rest)
{
    if (!take(rest, "```json") && !take(rest, "```xml"))
        take(rest, "```");
}

static bool is_start_of(struct str start, const char *whole)
{
    return start.size < strlen(whole) && memcmp(start.at, whole, start.size) == 0;
}

/* Judges an object that no marker announced by its first key. `rest` follows the brace. */
static enum call_state detect_by_first_key(struct str rest)
{
    static const char *const keys[] = { "name", "type", "function", "arguments", "parameters" };
    if (!take(&rest, "\"") && !take(&rest, "'"))
        return is_blank(rest) ? CALL_POSSIBLE : CALL_ABSENT;
    struct str key = take_until(&rest, "\"'");
    for (size_t i = 0; i < COUNT(keys); i++)
        if (str_is(key, keys[i]) || (rest.size == 0 && is_start_of(key, keys[i])))
            return rest.size > 0 ? CALL_PRESENT : CALL_POSSIBLE;
    return CALL_ABSENT;
}

enum call_state calls_detect(struct str start, bool marked)
{
    start = after_spaces(start);
    if (is_start_of(start, "```json") || is_start_of(start, "```xml"))
        return CALL_POSSIBLE;
    take_fence(&start);
    for (const struct tool_format *row = tool_formats; marked && row < tool_formats + tool_format_count; row++) {
        if (row->prefix && take(&start, row->prefix))
            return CALL_PRESENT;
        if (row->prefix && is_start_of(after_spaces(start), row->prefix))
            return CALL_POSSIBLE;
    }
    take(&start, "[");
    if (take(&start, "{"))
        return marked ? CALL_PRESENT : detect_by_first_key(start);
    return is_blank(start) ? CALL_POSSIBLE : CALL_ABSENT;
}

static bool could_be_name(struct str name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!isalnum((unsigned char)name.at[i]) && !(name.at[i] && strchr("_-.:/", name.at[i])))
            return false;
    return name.size > 0 && name.size <= MAX_NAME;
}

bool calls_add(struct str name, struct str arguments, const struct call_rules *rules, struct message *found)
{
    if (!tools_find(rules->tools, name))
        take(&name, "functions.");
    if (!tools_find(rules->tools, name) && !(rules->marked && could_be_name(name)))
        return false;
    AUTO_FREE char *name_text = xstrndup(name.at, name.size);
    AUTO_FREE char *arguments_text = xstrndup(arguments.at, arguments.size);
    message_add_call(found, name_text, arguments_text);
    return true;
}

/* Moves past brackets that close nothing. */
static void take_surplus(struct str *rest)
{
    while (take(rest, "}") || take(rest, "]"))
        ;
}

bool calls_read_arguments(struct str name, struct str text, const struct call_rules *rules, struct message *found)
{
    AUTO_BUF struct buf json = { 0 };
    AUTO_BUF struct buf inner = { 0 };
    if (is_blank(text))
        return !rules->cut && calls_add(name, str_of("{}"), rules, found);
    take_fence(&text);
    if (loose_json_read(&text, !rules->cut, &json) != READ_OK)
        return false;
    take_surplus(&text);
    take(&text, "```");
    if (!is_blank(text))
        return false;
    if (json_text_unquote(buf_str(&json), &inner)) /* as OpenAI's own API has them */
        return calls_read_arguments(name, buf_str(&inner), rules, found);
    struct str arguments = str_is(buf_str(&json), "null") ? str_of("{}") : buf_str(&json);
    return str_begins(arguments, "{") && calls_add(name, arguments, rules, found);
}

/* Adds a call from strict JSON. Members beside the name are the arguments, unless there is a key for those too. */
static bool add_object(struct str object, const struct call_rules *rules, struct message *found)
{
    AUTO_BUF struct buf name = { 0 };
    AUTO_BUF struct buf others = { 0 };
    struct str arguments = { 0 }, wrapped = { 0 };
    if (!str_begins(object, "{"))
        return false;
    for (struct str key, value; json_text_next_member(&object, &key, &value);) {
        bool names = str_is(key, "\"name\"") || str_is(key, "\"function\"");
        if (names && name.size == 0 && json_text_unquote(value, &name))
            continue;
        if (str_is_any(key, ARGUMENT_KEYS, COUNT(ARGUMENT_KEYS)) && !arguments.at)
            arguments = value;
        else if (str_is(key, "\"function\"") && !wrapped.at)
            wrapped = value;
        else if (!(str_is(key, "\"type\"") && str_is(value, "\"function\"")) &&
                 !(str_is(key, "\"id\"") && str_begins(value, "\"call")))
            buf_format(&others, "%s%.*s: %.*s", others.size ? ", " : "{", STR_ARGS(key), STR_ARGS(value));
    }
    if (wrapped.at)
        return name.size == 0 && !arguments.at && others.size == 0 && add_object(wrapped, rules, found);
    if (others.size == 0)
        return calls_read_arguments(buf_str(&name), arguments.at ? arguments : str_of("{}"), rules, found);
    buf_add(&others, str_of("}"));
    return rules->marked && !arguments.at && calls_add(buf_str(&name), buf_str(&others), rules, found);
}

static enum read_status read_json(struct str *rest, const struct call_rules *rules, struct message *found)
{
    AUTO_BUF struct buf json = { 0 };
    enum read_status status = loose_json_read(rest, !rules->cut, &json);
    if (status != READ_OK)
        return status;
    take_surplus(rest);
    struct str list = buf_str(&json), item;
    if (!str_begins(list, "["))
        return add_object(list, rules, found) ? READ_OK : READ_INVALID;
    while (json_text_next_item(&list, &item))
        if (!add_object(item, rules, found))
            return READ_INVALID;
    return READ_OK;
}

static enum read_status read_one(struct str *rest, const struct call_rules *rules, struct message *found)
{
    for (const struct tool_format *row = tool_formats; row < tool_formats + tool_format_count; row++)
        if (row->prefix && take(rest, row->prefix))
            return row->parse(rest, rules, found);
    return read_json(rest, rules, found);
}

enum read_status calls_read(struct str *rest, const struct call_rules *rules, struct message *found)
{
    for (struct str next = *rest; calls_detect(next, rules->marked) == CALL_PRESENT;) {
        AUTO_MESSAGE struct message more = { 0 };
        take_fence(&next);
        enum read_status status = read_one(&next, rules, &more);
        if (status == READ_OPEN)
            return status;
        if (status == READ_INVALID)
            break;
        message_add_delta(&more, &(struct message_mark){ 0 }, found);
        take(&next, "```");
        if (!take(&next, ";"))
            take(&next, ",");
        *rest = next;
    }
    return found->call_count > 0 ? READ_OK : READ_INVALID;
}
