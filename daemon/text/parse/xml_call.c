/* xml_call.c: a call in Qwen3-Coder's notation, which only looks like XML. */
#include "text/parse/calls.h"

#include "text/parse/scan.h"
#include "text/parse/tools.h"

static const char PARAMETER[] = "<parameter=", PARAMETER_END[] = "</parameter>", FUNCTION_END[] = "</function>";

/* Moves from after the = of a tag past its >. */
static bool take_name(struct str *rest, struct str *ret)
{
    struct str name = trimmed(take_until(rest, "<>\n"));
    if (name.size >= 2 && strchr("\"'", name.at[0]) && name.at[name.size - 1] == name.at[0])
        name = (struct str){ name.at + 1, name.size - 2 };
    *ret = name;
    return name.size > 0 && str_begins(*rest, ">") && take(rest, ">");
}

/* A value may hold the closing tag, so that counts only before what can follow a parameter. */
static bool take_value_end(struct str *rest)
{
    struct str next = *rest;
    if (!take(&next, PARAMETER_END))
        return false;
    struct str after = after_spaces(next);
    if (after.size > 0 && !str_begins(after, PARAMETER) && !str_begins(after, FUNCTION_END))
        return false;
    *rest = next;
    return true;
}

/* Whether the value before this text must have lost its closing tag. */
static bool is_beyond_value(struct str rest, const struct json_object *function, struct str own_key)
{
    struct str key;
    if (take(&rest, FUNCTION_END))
        return is_blank(rest);
    return take(&rest, PARAMETER) && take_name(&rest, &key) && !str_equal(key, own_key) &&
           tools_parameter(function, key);
}

static enum read_status take_value(struct str *rest, const struct json_object *function, struct str key,
                                   struct str *ret)
{
    for (const char *tag = rest->at, *end = rest->at + rest->size; (tag = memchr(tag, '<', end - tag)); tag++) {
        struct str next = { tag, end - tag };
        bool closed = take_value_end(&next);
        if (!closed && !is_beyond_value(next, function, key))
            continue;
        *ret = (struct str){ rest->at, tag - rest->at };
        *rest = next;
        return closed || !memmem(ret->at, ret->size, PARAMETER_END, strlen(PARAMETER_END)) ? READ_OK : READ_INVALID;
    }
    return READ_OPEN;
}

static struct str between_newlines(struct str value)
{
    value = str_from(value, str_begins(value, "\n"));
    value.size -= value.size > 0 && value.at[value.size - 1] == '\n';
    return value;
}

static enum read_status read_parameters(struct str *rest, const struct json_object *function, struct buf *arguments)
{
    /* Nemotron gives each tag a line of its own. MiMo does not, and then a newline beside a tag is the value's. */
    bool lined = str_begins(*rest, "\n");
    buf_add(arguments, str_of("{"));
    for (const char *comma = ""; take(rest, PARAMETER); comma = ", ") {
        struct str key, value;
        enum read_status status = take_name(rest, &key) ? take_value(rest, function, key, &value) : READ_INVALID;
        if (status != READ_OK)
            return status;
        buf_add(arguments, str_of(comma));
        json_text_quote(key, arguments);
        buf_add(arguments, str_of(": "));
        tools_type_value(function, key, lined ? between_newlines(value) : value, arguments);
    }
    buf_add(arguments, str_of("}"));
    return READ_OK;
}

enum read_status xml_call_read(struct str *rest, const struct call_rules *rules, struct message *found)
{
    AUTO_BUF struct buf arguments = { 0 };
    struct str name;
    if (!take_name(rest, &name))
        return READ_INVALID;
    enum read_status status = str_begins(after_spaces(*rest), "{")
                                  ? loose_json_read(rest, false, &arguments)
                                  : read_parameters(rest, tools_find(rules->tools, name), &arguments);
    if (status != READ_OK)
        return status;
    bool ended = take(rest, FUNCTION_END) || (!rules->cut && is_blank(*rest));
    return ended && calls_add(name, buf_str(&arguments), rules, found) ? READ_OK : READ_INVALID;
}
