/* call_text.c: writes earlier calls into the content, for a template that drops them. A model imitates its past, so
 * they are in the syntax that it was tuned on. Only that syntax's own text is trusted. */
#include "text/chat/adapt/steps.h"

static struct json_object *function_at(struct json_object *calls, size_t index)
{
    return json_get(json_item(calls, index), "function");
}

static struct json_object *as_object(struct json_object *function)
{
    struct json_object *call = json_set(NULL, "name", json_object_get(json_get(function, "name")));
    return json_set(call, "arguments", json_object_get(json_get(function, "arguments")));
}

static void add_list(struct jinja_string *out, struct json_object *calls)
{
    AUTO(json_object) *list = json_object_new_array();
    for (size_t i = 0; i < json_length(calls); i++)
        json_object_array_add(list, as_object(function_at(calls, i)));
    content_add_json(&out->text, list);
}

static void add_hermes(struct jinja_string *out, struct json_object *calls)
{
    for (size_t i = 0; i < json_length(calls); i++) {
        AUTO(json_object) *call = as_object(function_at(calls, i));
        jinja_string_add_trusted(out, str_of(i > 0 ? "\n<tool_call>\n" : "<tool_call>\n"));
        content_add_json(&out->text, call);
        jinja_string_add_trusted(out, str_of("\n</tool_call>"));
    }
}

/* A newline in a delimiter stands for white space that may be left out. */
static void add_delimiter(const struct call_writer *writer, struct jinja_string *out, enum delimiter which)
{
    AUTO_BUF struct buf text = { 0 };
    for (const char *at = writer->format->delimiters[which]; *at; at++) {
        if (*at == *ANY_NUMBER)
            buf_format(&text, "%zu", writer->count);
        else if (*at != '\n')
            buf_add(&text, (struct str){ at, 1 });
    }
    jinja_string_add_trusted(out, buf_str(&text));
}

static void add_keywords(struct buf *out, struct json_object *arguments)
{
    const char *separator = "";
    json_object_object_foreach (arguments, key, value) {
        buf_format(out, "%s%s=", separator, key);
        if (value && !json_object_is_type(value, json_type_boolean))
            content_add_json(out, value);
        else
            buf_add(out, str_of(!value ? "None" : json_object_get_boolean(value) ? "True" : "False"));
        separator = ", ";
    }
}

static void add_named(struct call_writer *writer, struct jinja_string *out, struct json_object *calls)
{
    add_delimiter(writer, out, SECTION_OPEN);
    for (size_t i = 0; i < json_length(calls); i++, writer->count++) {
        if (i > 0)
            add_delimiter(writer, out, CALL_SEPARATOR);
        add_delimiter(writer, out, CALL_OPEN);
        buf_add(&out->text, json_str(json_get(function_at(calls, i), "name")));
        add_delimiter(writer, out, NAME_CLOSE);
        (writer->format->shape == CALL_KEYWORDS ? add_keywords : content_add_json)(
            &out->text, json_get(function_at(calls, i), "arguments"));
        add_delimiter(writer, out, CALL_CLOSE);
    }
    add_delimiter(writer, out, SECTION_CLOSE);
}

void adapt_write_calls(struct call_writer *writer, struct json_object *message)
{
    struct json_object *content = json_get(message, "content"), *calls = json_get(message, "tool_calls");
    bool hermes = writer->format == &common_tool_formats[FORMAT_HERMES];
    struct jinja_string out = { 0 };
    jinja_string_add_value(&out, content);
    if ((hermes || !writer->format) && out.text.size > 0)
        buf_add(&out.text, str_of("\n"));
    if (writer->format == &common_tool_formats[FORMAT_GRANITE])
        jinja_string_add_trusted(&out, str_of("<|tool_call|>"));
    if (hermes)
        add_hermes(&out, calls);
    else if (!writer->format || writer->format->listed)
        add_list(&out, calls);
    else
        add_named(writer, &out, calls);
    if (json_length(content) > 0)
        content_add_text(content, jinja_string_finish(&out));
    else
        json_set(message, "content", jinja_string_finish(&out));
    json_object_object_del(message, "tool_calls");
}
