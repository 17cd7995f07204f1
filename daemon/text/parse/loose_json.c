#include "text/parse/loose_json.h"

#include "base/json.h"
#include "proto/number.h"
#include "text/parse/scan.h"

#include <ctype.h>

#define WORD_ENDS "\t\r\n,:[]{})\"'<" SPECIAL_BEGIN

static void add_escaped(struct buf *out, char byte)
{
    static const char plain[] = "\"\\\n\r\t", escaped[] = "\"\\nrt";
    const char *found = byte ? strchr(plain, byte) : NULL;
    if (found)
        buf_add(out, (struct str){ (char[]){ '\\', escaped[found - plain] }, 2 });
    else if ((unsigned char)byte < ' ')
        buf_format(out, "\\u%04x", byte);
    else if (byte != *SPECIAL_BEGIN && byte != *SPECIAL_END)
        buf_add(out, (struct str){ &byte, 1 });
}

void json_text_escape(struct str text, struct buf *out)
{
    for (size_t i = 0; i < text.size; i++)
        add_escaped(out, text.at[i]);
}

void json_text_quote(struct str text, struct buf *out)
{
    buf_add(out, str_of("\""));
    json_text_escape(text, out);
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

/* Whether the text ends in the middle of what may be an escape. */
static bool ends_in_escape(struct str text)
{
    if (!str_begins(text, "\\") || text.size >= 6 || (text.size > 1 && text.at[1] != 'u'))
        return false;
    for (size_t i = 2; i < text.size; i++)
        if (!isxdigit((unsigned char)text.at[i]))
            return false;
    return true;
}

static enum read_status end_value(struct loose_json *json)
{
    json->place = json->at_key ? JSON_AT_COLON : json->depth > 0 ? JSON_AFTER_VALUE : JSON_DONE;
    return READ_OK;
}

/* Whether the text starts with the quote that ends the string. */
static enum text_match at_string_end(const struct loose_json *json, struct str text, enum text_end end)
{
    enum { MAX_LOOKAHEAD = 256 };
    if (!str_begins(text, json->string_end))
        return is_start_of(text, json->string_end) ? MATCH_PARTLY : MATCH_NO;
    if (!json->can_follow || json->depth > 0 || *json->string_end != '\'')
        return MATCH_YES;
    enum text_match match = json->can_follow(str_from(text, 1));
    return match == MATCH_PARTLY && (end != TEXT_GOES_ON || text.size > MAX_LOOKAHEAD) ? MATCH_YES : match;
}

static enum read_status read_string(struct loose_json *json, struct str *rest, enum text_end end, struct buf *out)
{
    bool escapes = json->string_end != json->quote;
    for (enum text_match match; (match = at_string_end(json, *rest, end)) != MATCH_YES;) {
        if (match == MATCH_PARTLY || (escapes && ends_in_escape(*rest)))
            return end <= TEXT_AT_MARKER ? READ_MORE : READ_INVALID;
        size_t size = escapes ? escape_size(*rest) : 0;
        if (size > 0) {
            buf_add(out, (struct str){ rest->at, size });
        } else {
            size = escapes && str_begins(*rest, "\\'") ? 2 : 1;
            add_escaped(out, rest->at[size - 1]);
        }
        *rest = str_from(*rest, size);
    }
    *rest = str_from(*rest, strlen(json->string_end));
    buf_add(out, str_of("\""));
    return end_value(json);
}

static bool is_number(struct str word)
{
    AUTO_FREE char *text = xstrndup(word.at, word.size);
    return strlen(text) == word.size && decimal_parse(text, &(struct decimal){ 0 });
}

static bool add_constant(struct str word, struct buf *out)
{
    static const char *const constants[][2] = { { "true", "True" }, { "false", "False" }, { "null", "None" } };
    bool valid = is_number(word);
    for (size_t i = 0; i < COUNT(constants) && !valid; i++)
        if ((valid = str_is(word, constants[i][0]) || str_is(word, constants[i][1])))
            word = str_of(constants[i][0]);
    if (valid)
        buf_add(out, word);
    return valid;
}

static enum read_status read_word(struct loose_json *json, struct str *rest, enum text_end end, struct buf *out)
{
    bool spaced = json->at_key && json->quote && *json->quote; /* where keys are bare by rule, one may have spaces */
    struct str after = str_from(*rest, json->word_size);
    json->word_size += take_until(&after, spaced ? WORD_ENDS : " " WORD_ENDS).size;
    if (after.size == 0 && end == TEXT_GOES_ON)
        return READ_MORE;
    struct str word = trimmed((struct str){ rest->at, json->word_size });
    json->word_size = 0;
    *rest = after;
    if (json->at_key)
        json_text_quote(word, out);
    return word.size > 0 && (json->at_key || add_constant(word, out)) ? end_value(json) : READ_INVALID;
}

/* Reads the start of a value or of a key. */
static enum read_status begin_value(struct loose_json *json, struct str *rest, enum text_end end, struct buf *out)
{
    const char *const quotes[] = { "\"", "'", json->quote ?: "" };
    for (size_t i = 0; i < COUNT(quotes) && *quotes[i]; i++) {
        if (end == TEXT_GOES_ON && is_start_of(*rest, quotes[i]))
            return READ_MORE;
        if (take(rest, quotes[i])) {
            json->string_end = quotes[i];
            json->place = JSON_IN_STRING;
            buf_add(out, str_of("\""));
            return READ_OK;
        }
    }
    bool object = str_begins(*rest, "{");
    if (json->at_key || !(take(rest, "{") || take(rest, "[")))
        return read_word(json, rest, end, out);
    if (json->depth == LOOSE_JSON_MAX_DEPTH)
        return READ_INVALID;
    buf_add(out, str_of(object ? "{" : "["));
    json->closers[json->depth++] = object ? '}' : ']';
    json->place = JSON_AT_ITEM;
    json->after_comma = false;
    return READ_OK;
}

/* Reads what stands between the items of an array or an object. */
static enum read_status read_punctuation(struct loose_json *json, struct str *rest, enum text_end end, struct buf *out)
{
    const char closer[] = { json->closers[json->depth - 1], 0 };
    bool left_open = json->place == JSON_AFTER_VALUE && json->close_brackets &&
                     (rest->size == 0 ? end != TEXT_CUT : rest->at[0] == ']' || rest->at[0] == '}');
    if (take(rest, closer) || left_open) {
        buf_add(out, str_of(closer));
        json->depth--;
        return end_value(json);
    }
    if (json->place == JSON_AFTER_VALUE) {
        json->place = JSON_AT_ITEM;
        json->after_comma = true;
        return take(rest, ",") ? READ_OK : READ_INVALID;
    }
    if (rest->size == 0)
        return READ_INVALID;
    buf_add(out, str_of(json->after_comma ? ", " : ""));
    json->at_key = *closer == '}';
    json->place = JSON_AT_VALUE;
    return READ_OK;
}

enum read_status loose_json_step(struct loose_json *json, struct str *rest, enum text_end end, struct buf *out)
{
    if (json->place == JSON_IN_STRING)
        return read_string(json, rest, end, out);
    *rest = after_spaces(*rest);
    if (rest->size == 0 && end == TEXT_GOES_ON)
        return READ_MORE;
    if (json->place == JSON_AT_VALUE)
        return begin_value(json, rest, end, out);
    if (json->place != JSON_AT_COLON)
        return read_punctuation(json, rest, end, out);
    if (!take(rest, ":"))
        return READ_INVALID;
    buf_add(out, str_of(": "));
    json->at_key = false;
    json->place = JSON_AT_VALUE;
    return READ_OK;
}

enum read_status loose_json_resume(struct loose_json *json, struct str *rest, enum text_end end, struct buf *out)
{
    enum read_status status = READ_OK;
    while (status == READ_OK && json->place != JSON_DONE)
        status = loose_json_step(json, rest, end, out);
    return status;
}

bool loose_json_read(struct str *rest, struct buf *out)
{
    return loose_json_resume(&(struct loose_json){ 0 }, rest, TEXT_ENDS, out) == READ_OK;
}

/* Each item, key and value follows one byte of punctuation, and is as it would be written again. */
bool json_text_next_item(struct str *rest, struct str *ret)
{
    AUTO_BUF struct buf copy = { 0 };
    if (str_begins(*rest, "]") || str_begins(*rest, "}"))
        return false;
    *ret = *rest = after_spaces(str_from(*rest, 1));
    bool found = loose_json_read(rest, &copy);
    ret->size -= rest->size;
    return found;
}

bool json_text_next_member(struct str *rest, struct str *ret_key, struct str *ret_value)
{
    return json_text_next_item(rest, ret_key) && json_text_next_item(rest, ret_value);
}
