#include "text/parse/loose_json.h"

#include "base/json.h"
#include "proto/number.h"
#include "text/parse/scan.h"

#include <ctype.h>

struct reader {
    struct str rest;
    struct buf *out;
    bool close_brackets;
};

static enum read_status read_value(struct reader *reader, int depth);

static void add_escaped(struct buf *out, char byte)
{
    static const char plain[] = "\"\\\n\r\t", escaped[] = "\"\\nrt";
    const char *found = byte ? strchr(plain, byte) : NULL;
    if (found)
        buf_add(out, (struct str){ (char[]){ '\\', escaped[found - plain] }, 2 });
    else if ((unsigned char)byte < ' ')
        buf_format(out, "\\u%04x", byte);
    else
        buf_add(out, (struct str){ &byte, 1 });
}

void json_text_quote(struct str text, struct buf *out)
{
    buf_add(out, str_of("\""));
    for (size_t i = 0; i < text.size; i++)
        add_escaped(out, text.at[i]);
    buf_add(out, str_of("\""));
}

bool json_text_unquote(struct str value, struct buf *out)
{
    AUTO(json_object) *string = NULL;
    struct err ignored;
    if (!str_begins(value, "\"") || json_parse(value, &string, &ignored) < 0)
        return false;
    buf_add(out, json_str(string));
    return str_is_utf8(json_str(string));
}

/* The size of the escape of JSON's that the text starts with, or 0. */
static size_t escape_size(struct str text)
{
    if (text.size < 2 || text.at[0] != '\\')
        return 0;
    if (text.at[1] != 'u')
        return text.at[1] && strchr("\"\\/bfnrt", text.at[1]) ? 2 : 0;
    size_t size = 2;
    while (size < MIN(text.size, 6) && isxdigit((unsigned char)text.at[size]))
        size++;
    return size == 6 ? size : 0;
}

static enum read_status read_string(struct reader *reader)
{
    char quote = reader->rest.at[0];
    struct str rest = str_from(reader->rest, 1);
    buf_add(reader->out, str_of("\""));
    while (rest.size > 0 && rest.at[0] != quote) {
        size_t size = escape_size(rest);
        if (size > 0) {
            buf_add(reader->out, (struct str){ rest.at, size });
        } else {
            size = str_begins(rest, "\\'") ? 2 : 1;
            add_escaped(reader->out, rest.at[size - 1]);
        }
        rest = str_from(rest, size);
    }
    if (rest.size == 0)
        return READ_OPEN;
    buf_add(reader->out, str_of("\""));
    reader->rest = str_from(rest, 1);
    return READ_OK;
}

static bool is_at_string(struct reader *reader)
{
    reader->rest = after_spaces(reader->rest);
    return str_begins(reader->rest, "\"") || str_begins(reader->rest, "'");
}

static struct str take_word(struct str *rest)
{
    return take_until(rest, " \t\r\n,:[]{}\"'<");
}

static bool is_number(struct str word)
{
    AUTO_FREE char *text = xstrndup(word.at, word.size);
    return strlen(text) == word.size && decimal_parse(text, &(struct decimal){ 0 });
}

static enum read_status read_word(struct reader *reader)
{
    static const char *const constants[][2] = { { "true", "True" }, { "false", "False" }, { "null", "None" } };
    struct str word = take_word(&reader->rest);
    bool valid = is_number(word);
    for (size_t i = 0; i < COUNT(constants) && !valid; i++)
        if ((valid = str_is(word, constants[i][0]) || str_is(word, constants[i][1])))
            word = str_of(constants[i][0]);
    buf_add(reader->out, word);
    return valid ? READ_OK : READ_INVALID;
}

static enum read_status read_key(struct reader *reader)
{
    if (is_at_string(reader))
        return read_string(reader);
    struct str word = take_word(&reader->rest);
    json_text_quote(word, reader->out);
    return word.size > 0 ? READ_OK : READ_INVALID;
}

static enum read_status read_member(struct reader *reader, int depth)
{
    enum read_status status = read_key(reader);
    if (status != READ_OK)
        return status;
    buf_add(reader->out, str_of(": "));
    return take(&reader->rest, ":") ? read_value(reader, depth) : READ_INVALID;
}

/* From after the opening bracket of an object or an array. */
static enum read_status read_items(struct reader *reader, bool object, int depth)
{
    const char *closer = object ? "}" : "]";
    if (depth > LOOSE_JSON_MAX_DEPTH)
        return READ_INVALID;
    buf_add(reader->out, str_of(object ? "{" : "["));
    for (const char *comma = ""; !take(&reader->rest, closer); comma = ", ") {
        buf_add(reader->out, str_of(comma));
        enum read_status status = object ? read_member(reader, depth) : read_value(reader, depth);
        if (status != READ_OK)
            return status;
        struct str next = after_spaces(reader->rest);
        if (take(&reader->rest, ",") || str_begins(next, closer))
            continue;
        if (!reader->close_brackets || (next.size > 0 && next.at[0] != ']' && next.at[0] != '}'))
            return READ_INVALID;
        break;
    }
    buf_add(reader->out, str_of(closer));
    return READ_OK;
}

static enum read_status read_value(struct reader *reader, int depth)
{
    if (take(&reader->rest, "{"))
        return read_items(reader, true, depth + 1);
    if (take(&reader->rest, "["))
        return read_items(reader, false, depth + 1);
    return is_at_string(reader) ? read_string(reader) : read_word(reader);
}

enum read_status loose_json_read(struct str *rest, bool close_brackets, struct buf *out)
{
    struct reader reader = { *rest, out, close_brackets };
    enum read_status status = read_value(&reader, 0);
    *rest = reader.rest;
    return status;
}

/* Each item, key and value follows one byte of punctuation, and is as it would be written again. */
bool json_text_next_item(struct str *rest, struct str *ret)
{
    AUTO_BUF struct buf copy = { 0 };
    if (str_begins(*rest, "]") || str_begins(*rest, "}"))
        return false;
    *ret = *rest = after_spaces(str_from(*rest, 1));
    bool found = loose_json_read(rest, false, &copy) == READ_OK;
    ret->size -= rest->size;
    return found;
}

bool json_text_next_member(struct str *rest, struct str *ret_key, struct str *ret_value)
{
    return json_text_next_item(rest, ret_key) && json_text_next_item(rest, ret_value);
}
