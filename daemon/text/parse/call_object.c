#include "text/parse/call_object.h"

#include "text/parse/loose_json.h"
#include "text/parse/scan.h"

static const char *const ARGUMENT_KEYS[] = { "\"arguments\"", "\"parameters\"", "\"args\"" };

enum text_match take_fence(struct str *rest)
{
    enum text_match match = delimiter_take(rest, "```json") ?: delimiter_take(rest, "```xml");
    return match ?: delimiter_take(rest, "```");
}

enum text_match call_object_detect(struct str start)
{
    static const char *const keys[] = { "name", "type", "function", "arguments", "parameters", "id" };
    take(&start, "[");
    if (!take(&start, "{") || (!take(&start, "\"") && !take(&start, "'")))
        return is_blank(start) ? MATCH_PARTLY : MATCH_NO;
    struct str key = take_until(&start, "\"'");
    for (size_t i = 0; i < COUNT(keys); i++)
        if (str_is(key, keys[i]) || (start.size == 0 && is_start_of(key, keys[i])))
            return start.size > 0 ? MATCH_YES : MATCH_PARTLY;
    return MATCH_NO;
}

/* OpenAI's own API has the arguments as a string. */
static bool read_encoded(struct str text, struct buf *out)
{
    AUTO_BUF struct buf json = { 0 };
    if (is_blank(text))
        return call_object_arguments(str_of("{}"), out);
    take_fence(&text);
    if (loose_json_resume(&(struct loose_json){ .close_brackets = true }, &text, TEXT_ENDS, &json) != READ_OK)
        return false;
    while (take(&text, "}") || take(&text, "]") || take(&text, "```"))
        ;
    return is_blank(text) && call_object_arguments(buf_str(&json), out);
}

bool call_object_arguments(struct str value, struct buf *out)
{
    AUTO_BUF struct buf inner = { 0 };
    if (json_text_unquote(value, &inner))
        return read_encoded(buf_str(&inner), out);
    if (str_is(value, "null"))
        value = str_of("{}");
    buf_add(out, value);
    return str_begins(value, "{");
}

/* {NAME: ARGUMENTS} */
static bool split_keyed(struct str object, struct buf *ret_name, struct buf *ret_arguments)
{
    struct str key, value;
    return json_text_next_member(&object, &key, &value) && str_is(object, "}") && json_text_unquote(key, ret_name) &&
           call_object_arguments(value, ret_arguments);
}

static bool is_noise(struct str key, struct str value, const struct tool_format *format)
{
    return (str_is(key, "\"type\"") && str_is(value, "\"function\"")) ||
           (str_is(key, "\"id\"") && str_begins(value, "\"call")) || str_is(key, format->delimiters[ID_KEY]);
}

bool call_object_split(struct str object, const struct tool_format *format, bool marked, struct buf *ret_name,
                       struct buf *ret_arguments)
{
    AUTO_BUF struct buf others = { 0 };
    struct str arguments = { 0 }, wrapped = { 0 };
    bool only_id = false; /* the one other member is an id, which is the call's own if the arguments have a key */
    if (!str_begins(object, "{"))
        return false;
    if (marked && format->shape == CALL_OBJECT && !*format->delimiters[NAME_KEY])
        return split_keyed(object, ret_name, ret_arguments);
    for (struct str key, value; json_text_next_member(&object, &key, &value);) {
        bool names =
            str_is(key, "\"name\"") || str_is(key, "\"function\"") || str_is(key, format->delimiters[NAME_KEY]);
        if (names && ret_name->size == 0 && json_text_unquote(value, ret_name))
            continue;
        if (!arguments.at &&
            (str_is_any(key, ARGUMENT_KEYS, COUNT(ARGUMENT_KEYS)) || str_is(key, format->delimiters[ARGUMENTS_KEY])))
            arguments = value;
        else if (str_is(key, "\"function\"") && !wrapped.at)
            wrapped = value;
        else if (!is_noise(key, value, format)) {
            only_id = others.size == 0 && str_is(key, "\"id\"");
            buf_format(&others, "%s%.*s: %.*s", others.size ? ", " : "{", STR_ARGS(key), STR_ARGS(value));
        }
    }
    if (only_id && (arguments.at || wrapped.at))
        others.size = 0;
    if (wrapped.at)
        return ret_name->size == 0 && !arguments.at && others.size == 0 &&
               call_object_split(wrapped, format, marked, ret_name, ret_arguments);
    if (others.size == 0)
        return call_object_arguments(arguments.at ? arguments : str_of("{}"), ret_arguments);
    buf_format(ret_arguments, "%s}", others.at);
    return marked && !arguments.at;
}
