/* Each place in a call has a function that takes one step from there. It returns READ_OK once it has moved on, and
 * READ_MORE if it must see more text first. READ_INVALID says that the text from there on is no call. */
#include "text/parse/calls.h"

#include "text/parse/call_object.h"
#include "text/parse/scan.h"
#include "text/parse/tools.h"

#include <ctype.h>

enum {
    MAX_NAME = 128,
    MAX_LOOKAHEAD = 512, /* what is still undecided after so many bytes does not match */
};

/* The text that has not been read. */
struct input {
    struct str rest;
    enum text_end end;
    size_t size; /* of the whole text */
};

static bool may_grow(const struct input *in)
{
    return in->end == TEXT_GOES_ON && in->rest.size < MAX_LOOKAHEAD;
}

static enum read_status status_of(enum text_match match, const struct input *in)
{
    return match == MATCH_YES ? READ_OK : match == MATCH_PARTLY && may_grow(in) ? READ_MORE : READ_INVALID;
}

static const char *delimiter(const struct call_reader *reader, enum delimiter which)
{
    return reader->syntax->delimiters[which];
}

/* As delimiter_take(), but a blank delimiter is one that the syntax lacks. */
static enum text_match take_present(struct str *rest, const char *wanted)
{
    return is_blank(str_of(wanted)) ? MATCH_NO : delimiter_take(rest, wanted);
}

/* Moves past the first of the delimiters that matches, unless one before it still may. */
static enum text_match take_first(struct input *in, const char *const *delimiters, size_t count)
{
    enum text_match best = MATCH_NO;
    for (size_t i = 0; i < count && best != MATCH_YES && !(best == MATCH_PARTLY && may_grow(in)); i++)
        best = take_present(&in->rest, delimiters[i]) ?: best;
    return best;
}

static enum read_status go_to(struct call_reader *reader, int place)
{
    reader->place = place;
    return READ_OK;
}

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || (byte && strchr("_-.:/", byte));
}

static struct str leading_name(struct str text)
{
    size_t size = 0;
    while (size < text.size && is_name_byte(text.at[size]))
        size++;
    return (struct str){ text.at, size };
}

/* A tool that was not offered is called only if this is surely a call, so that the model learns from the client's
 * refusal. */
static bool set_name(struct call_reader *reader, struct str name)
{
    if (!tools_find(reader->rules.tools, name))
        take(&name, "functions.");
    if (reader->begun)
        return str_equal(name, buf_str(&reader->name));
    reader->function = tools_find(reader->rules.tools, name);
    reader->name.size = 0;
    buf_add(&reader->name, name);
    bool plain = name.size > 0 && name.size <= MAX_NAME && leading_name(name).size == name.size;
    return (reader->function || (reader->rules.marked && plain)) && reader->found.call_count < reader->rules.room;
}

/* The arguments of the call that is being read, which is added to those found if it is not among them yet. */
static struct buf *arguments_of(struct call_reader *reader)
{
    if (!reader->begun)
        message_begin_call(&reader->found, buf_str(&reader->name));
    reader->begun = true;
    return &reader->found.calls[reader->found.call_count - 1].arguments;
}

/* All that has been read so far belongs to whole calls. */
static enum read_status commit(struct call_reader *reader, const struct input *in)
{
    reader->size = in->size - in->rest.size;
    reader->whole_count = reader->found.call_count;
    reader->listed = false;
    return go_to(reader, AT_CALL);
}

static enum read_status end_call(struct call_reader *reader, const struct input *in)
{
    reader->found.calls[reader->found.call_count - 1].incomplete = reader->begun = false;
    return reader->listed ? go_to(reader, IN_LIST) : commit(reader, in);
}

/* Ends a call whose arguments are now known whole. They must begin with what has been added to them. */
static enum read_status end_call_with(struct call_reader *reader, struct str whole, const struct input *in)
{
    struct buf *arguments = arguments_of(reader);
    if (!str_begins(whole, buf_str(arguments).at))
        return READ_INVALID;
    buf_add(arguments, str_from(whole, arguments->size));
    return end_call(reader, in);
}

/* LFM's templates escape no quote in a string, and its models write 'sed -n '1,9p' a.c'. */
static enum text_match can_follow_keyword(struct str text)
{
    bool closed = take(&text, ")");
    if (closed && take(&text, "]"))
        return MATCH_YES;
    if (!take(&text, ","))
        return is_blank(text) ? MATCH_PARTLY : MATCH_NO;
    text = after_spaces(text);
    struct str name = leading_name(text);
    text = str_from(text, name.size);
    return delimiter_take(&text, name.size == 0 ? (closed ? "]" : ")") : closed ? "(" : "=");
}

static enum read_status begin_json(struct call_reader *reader, int place)
{
    reader->json = (struct loose_json){ place != IN_LITERAL, delimiter(reader, STRING_QUOTE),
                                        place == IN_LITERAL ? can_follow_keyword : NULL };
    reader->strict.size = reader->passed = 0;
    reader->passing = false;
    return go_to(reader, place);
}

static void pass_json_on(struct call_reader *reader)
{
    buf_add(arguments_of(reader), str_from(buf_str(&reader->strict), reader->passed));
    reader->passed = reader->strict.size;
}

/* Moves past what may follow a call and says nothing. */
static enum read_status take_closer(struct call_reader *reader, struct input *in)
{
    const struct tool_format *format = reader->rules.format;
    const char *const own[] = { format->delimiters[CALL_CLOSE], format->delimiters[SECTION_CLOSE],
                                delimiter(reader, CALL_CLOSE) };
    struct str section = in->rest;
    reader->closed = take_present(&section, format->delimiters[SECTION_CLOSE]) == MATCH_YES;
    static const char *const slips[] = { "}", "]", "```", ";", "," };
    enum text_match match = take_first(in, own, COUNT(own));
    if (match == MATCH_PARTLY && in->end >= TEXT_ENDS) {
        in->rest = str_from(in->rest, in->rest.size);
        return READ_OK;
    }
    enum read_status status = status_of(match, in);
    if (status == READ_INVALID)
        status = status_of(take_present(&in->rest, format->delimiters[CALL_SEPARATOR]), in);
    return status != READ_INVALID ? status : status_of(take_first(in, slips, COUNT(slips)), in);
}

static enum read_status begin_named(struct call_reader *reader, struct str name)
{
    if (!set_name(reader, name))
        return READ_INVALID;
    if (reader->function) /* any other word may yet turn out to be prose */
        arguments_of(reader);
    reader->pair_count = 0;
    return go_to(reader, AT_ARGUMENTS);
}

/* Before a call, and after one. */
static enum read_status at_call(struct call_reader *reader, struct input *in)
{
    const struct tool_format *format = reader->rules.format;
    enum read_status status = READ_INVALID;
    if (reader->closed)
        return READ_INVALID;
    if (in->rest.size == 0 && (!reader->rules.recipient.at || reader->whole_count > 0))
        return status_of(MATCH_PARTLY, in);
    if (reader->whole_count > 0 && (status = take_closer(reader, in)) != READ_INVALID)
        return status == READ_OK ? commit(reader, in) : status;
    reader->syntax = format;
    if (reader->rules.marked) {
        if ((status = status_of(take_present(&in->rest, format->delimiters[SECTION_OPEN]), in)) != READ_INVALID)
            return status;
        status = status_of(take_present(&in->rest, format->delimiters[CALL_OPEN]), in);
    }
    if (status == READ_MORE)
        return status;
    if (status == READ_INVALID && reader->rules.recipient.at) {
        reader->syntax = &common_tool_formats[FORMAT_HARMONY];
        return reader->whole_count > 0 ? READ_INVALID : begin_named(reader, reader->rules.recipient);
    }
    reader->opened = reader->rules.marked && format->shape != CALL_OBJECT &&
                     (status == READ_OK || is_blank(str_of(format->delimiters[CALL_OPEN])));
    return go_to(reader, AT_BODY);
}

/* Whatever its own syntax, a model may write JSON or Qwen3-Coder's tags. */
static enum read_status at_body(struct call_reader *reader, struct input *in)
{
    const struct tool_format *qwen = &common_tool_formats[FORMAT_QWEN3_CODER];
    struct str rest = in->rest;
    enum read_status status = status_of(take_fence(&rest), in);
    if (status != READ_MORE && reader->rules.marked)
        status = status_of(delimiter_take(&rest, qwen->delimiters[CALL_OPEN]), in);
    if (status == READ_MORE)
        return status;
    if (status == READ_OK && reader->rules.marked) {
        in->rest = rest;
        reader->syntax = qwen;
        return go_to(reader, AT_NAME);
    }
    struct str item = rest;
    bool listed = take(&item, "[");
    struct str inside = item;
    status = status_of(reader->rules.marked ? delimiter_take(&inside, "{") : call_object_detect(rest), in);
    if (status != READ_OK)
        return status == READ_INVALID && reader->opened ? go_to(reader, AT_NAME) : status;
    in->rest = item;
    reader->listed = listed;
    return begin_json(reader, IN_OBJECT);
}

static enum read_status in_list(struct call_reader *reader, struct input *in)
{
    if (in->rest.size == 0 && (in->end == TEXT_GOES_ON || in->end == TEXT_CUT))
        return status_of(MATCH_PARTLY, in);
    if (in->rest.size == 0 || take(&in->rest, "]"))
        return commit(reader, in);
    if (take(&in->rest, ",") || take(&in->rest, "}"))
        return READ_OK;
    return str_begins(in->rest, "{") ? begin_json(reader, IN_OBJECT) : READ_INVALID;
}

/* Looks for the name and for the start of the arguments in an object that is still open, by closing a copy of it. */
static void look_into_object(struct call_reader *reader)
{
    const struct loose_json *json = &reader->json;
    bool at_arguments = json->depth == 2 && json->place == JSON_AT_ITEM && ends_with(reader->strict.at, "{");
    bool after_member = json->depth == 1 && json->place == JSON_AFTER_VALUE && reader->rules.marked && !reader->begun;
    if (reader->passed > 0 || reader->strict.size > MAX_LOOKAHEAD || !(at_arguments || after_member))
        return;
    AUTO_BUF struct buf closed = { 0 };
    AUTO_BUF struct buf name = { 0 };
    AUTO_BUF struct buf arguments = { 0 };
    buf_format(&closed, "%s%s", reader->strict.at, at_arguments ? "\"\": 0}}" : "}");
    if (!call_object_split(buf_str(&closed), reader->syntax, reader->rules.marked, &name, &arguments) ||
        !set_name(reader, buf_str(&name)))
        return;
    reader->passing = at_arguments && str_is(buf_str(&arguments), "{\"\": 0}");
    if (reader->passing)
        reader->passed = reader->strict.size - 1;
    if (reader->rules.marked)
        arguments_of(reader);
}

static enum read_status in_object(struct call_reader *reader, struct input *in)
{
    enum read_status status = loose_json_step(&reader->json, &in->rest, in->end, &reader->strict);
    if (status == READ_OK && reader->rules.streamed)
        look_into_object(reader);
    /* The closing brace waits for the rest of the object, so that an unreadable call never has valid arguments. */
    reader->passing &= reader->json.depth > 1;
    if (reader->passing)
        pass_json_on(reader);
    if (status != READ_OK || reader->json.place != JSON_DONE)
        return status;
    AUTO_BUF struct buf name = { 0 };
    AUTO_BUF struct buf arguments = { 0 };
    if (!call_object_split(buf_str(&reader->strict), reader->syntax, reader->rules.marked, &name, &arguments) ||
        !set_name(reader, buf_str(&name)))
        return READ_INVALID;
    return end_call_with(reader, buf_str(&arguments), in);
}

/* Moves past a name or a key and the delimiter that closes it. Quotes and spaces around the word are dropped. */
static enum text_match take_word(struct str *rest, const char *closer, struct str *ret)
{
    char first = after_spaces(str_of(closer)).at[0];
    for (size_t size = 0; size < MIN(rest->size, MAX_LOOKAHEAD); size++) {
        struct str after = str_from(*rest, size), word = trimmed((struct str){ rest->at, size });
        enum text_match match = after.at[0] == first || after.at[0] == '\n' ? delimiter_take(&after, closer) : MATCH_NO;
        if (match == MATCH_NO && !strchr("<>\n" SPECIAL_BEGIN, rest->at[size]))
            continue;
        if (word.size >= 2 && strchr("\"'", word.at[0]) && word.at[word.size - 1] == word.at[0])
            word = (struct str){ word.at + 1, word.size - 2 };
        if (match != MATCH_YES || word.size == 0)
            return match == MATCH_PARTLY ? match : MATCH_NO;
        *rest = after;
        *ret = word;
        return match;
    }
    return MATCH_PARTLY;
}

static enum read_status at_name(struct call_reader *reader, struct input *in)
{
    struct str name = leading_name(in->rest), after = str_from(in->rest, name.size);
    if (after.size == 0 && may_grow(in))
        return READ_MORE;
    if (is_blank(str_of(delimiter(reader, NAME_CLOSE)))) {
        in->rest = after;
        return after.size > 0 || in->end != TEXT_CUT ? begin_named(reader, name) : READ_INVALID;
    }
    /* Mistral's models leave out the id that their templates put between the name and the arguments. */
    take_until(&after, "{\n");
    if (reader->syntax->shape == CALL_JSON && str_begins(after, "{") && tools_find(reader->rules.tools, name)) {
        in->rest = after;
        return begin_named(reader, name);
    }
    enum text_match match = take_word(&in->rest, delimiter(reader, NAME_CLOSE), &name);
    if (match == MATCH_NO && reader->syntax->shape == CALL_JSON && after.size == 0 &&
        tools_find(reader->rules.tools, name))
        match = MATCH_PARTLY;
    return match == MATCH_YES ? begin_named(reader, name) : status_of(match, in);
}

static enum read_status at_arguments(struct call_reader *reader, struct input *in)
{
    struct str rest = in->rest;
    if (is_blank(rest) && may_grow(in))
        return READ_MORE;
    if (tool_format_has_pairs(reader->syntax) && !str_begins(after_spaces(rest), "{")) {
        /* Nemotron gives each tag a line of its own. MiMo does not, and then a newline beside a tag is the value's. */
        reader->lined = reader->syntax->lined && str_begins(rest, "\n");
        return go_to(reader, AT_KEY);
    }
    enum text_match closed = is_blank(rest) ? MATCH_PARTLY : take_present(&rest, delimiter(reader, CALL_CLOSE));
    if (closed == MATCH_YES || (is_blank(in->rest) && in->end != TEXT_GOES_ON && in->end != TEXT_CUT))
        return end_call_with(reader, str_of("{}"), in);
    if (status_of(closed, in) == READ_MORE || status_of(take_fence(&in->rest), in) == READ_MORE)
        return READ_MORE;
    return begin_json(reader, IN_ARGUMENTS);
}

static enum read_status in_arguments(struct call_reader *reader, struct input *in)
{
    AUTO_BUF struct buf arguments = { 0 };
    enum read_status status = loose_json_resume(&reader->json, &in->rest, in->end, &reader->strict);
    if (str_begins(buf_str(&reader->strict), "{"))
        pass_json_on(reader);
    if (status != READ_OK)
        return status;
    return call_object_arguments(buf_str(&reader->strict), &arguments) ? end_call_with(reader, buf_str(&arguments), in)
                                                                       : READ_INVALID;
}

/* Unless the reply was cut, the closer of a call may be missing at its end. */
static enum read_status at_key(struct call_reader *reader, struct input *in)
{
    struct str rest = in->rest;
    enum text_match closed = delimiter_take(&in->rest, delimiter(reader, CALL_CLOSE));
    if (closed == MATCH_PARTLY && (in->end == TEXT_ENDS || (in->end == TEXT_AT_MARKER && rest.size == 0))) {
        in->rest = str_from(rest, rest.size);
        closed = MATCH_YES;
    }
    if (closed == MATCH_YES) {
        buf_add(arguments_of(reader), str_of(reader->pair_count > 0 ? "}" : "{}"));
        return end_call(reader, in);
    }
    if (status_of(closed, in) == READ_MORE)
        return READ_MORE;
    if (reader->syntax->shape == CALL_KEYWORDS && reader->pair_count > 0 && take(&in->rest, ","))
        return READ_OK;
    enum read_status status = status_of(delimiter_take(&in->rest, delimiter(reader, KEY_OPEN)), in);
    return status == READ_OK ? go_to(reader, IN_KEY) : status;
}

static enum read_status in_key(struct call_reader *reader, struct input *in)
{
    struct str key;
    bool typed = *delimiter(reader, STRING_KEY_CLOSE);
    enum text_match string = typed ? take_word(&in->rest, delimiter(reader, STRING_KEY_CLOSE), &key) : MATCH_NO;
    enum text_match match = string == MATCH_YES ? string : take_word(&in->rest, delimiter(reader, KEY_CLOSE), &key) ?: string;
    if (match != MATCH_YES)
        return status_of(match, in);
    if (reader->syntax->shape == CALL_KEYWORDS && leading_name(key).size < key.size &&
        !tools_parameter(reader->function, key))
        return READ_INVALID;
    struct buf *arguments = arguments_of(reader);
    buf_add(arguments, str_of(reader->pair_count++ > 0 ? ", " : "{"));
    json_text_quote(key, arguments);
    buf_add(arguments, str_of(": "));
    if (reader->syntax->shape == CALL_KEYWORDS)
        return begin_json(reader, IN_LITERAL);
    reader->key.size = 0;
    buf_add(&reader->key, key);
    unsigned allowed = string == MATCH_YES ? KIND_STRING
                       : typed             ? ~(unsigned)KIND_STRING
                                           : tools_kinds(reader->function, key);
    bare_value_done(&reader->value);
    reader->value = (struct bare_value){ allowed, reader->rules.streamed };
    return go_to(reader, AT_VALUE);
}

static enum read_status in_literal(struct call_reader *reader, struct input *in)
{
    enum read_status status = loose_json_resume(&reader->json, &in->rest, in->end, arguments_of(reader));
    return status == READ_OK ? go_to(reader, AT_KEY) : status;
}

static enum read_status at_value(struct call_reader *reader, struct input *in)
{
    if (may_grow(in) && is_start_of(in->rest, reader->syntax->cdata ? CDATA_OPEN : "\n"))
        return READ_MORE;
    reader->in_cdata = reader->syntax->cdata && str_begins(in->rest, CDATA_OPEN);
    reader->passed_closer = false;
    in->rest = str_from(in->rest, reader->in_cdata ? strlen(CDATA_OPEN) : reader->lined && str_begins(in->rest, "\n"));
    return go_to(reader, IN_VALUE);
}

/* As delimiter_take(), with no white space before the delimiter. */
static enum text_match take_at_once(struct str *rest, const char *wanted)
{
    return rest->size > 0 && rest->at[0] != wanted[0] ? MATCH_NO : delimiter_take(rest, wanted);
}

/* A value may hold its closing tag, so that counts only before what can follow an argument. */
static enum text_match take_value_close(struct call_reader *reader, struct str *rest, enum text_end end)
{
    enum text_match match = reader->in_cdata ? take_at_once(rest, CDATA_CLOSE) : MATCH_YES;
    if (match != MATCH_YES || (match = take_at_once(rest, delimiter(reader, VALUE_CLOSE))) != MATCH_YES)
        return match;
    struct str key = *rest, closer = *rest;
    enum text_match opens = delimiter_take(&key, delimiter(reader, KEY_OPEN));
    enum text_match closes = delimiter_take(&closer, delimiter(reader, CALL_CLOSE));
    match = MAX(opens, closes);
    if (match == MATCH_PARTLY && (end >= TEXT_ENDS || (end == TEXT_AT_MARKER && is_blank(*rest))))
        return MATCH_YES;
    reader->passed_closer |= match == MATCH_NO;
    return match;
}

/* Whether the value before this text must have lost its closing tag. */
static enum text_match is_beyond_value(const struct call_reader *reader, struct str rest, enum text_end end)
{
    struct str after = rest, key;
    enum text_match closed = take_at_once(&after, delimiter(reader, CALL_CLOSE));
    if (closed == MATCH_YES)
        return !is_blank(after) ? MATCH_NO : end == TEXT_GOES_ON ? MATCH_PARTLY : MATCH_YES;
    enum text_match match = take_at_once(&rest, delimiter(reader, KEY_OPEN));
    if (match == MATCH_YES)
        match = take_word(&rest, delimiter(reader, KEY_CLOSE), &key);
    if (match == MATCH_YES && (str_equal(key, buf_str(&reader->key)) || !tools_parameter(reader->function, key)))
        match = MATCH_NO;
    return MAX(match, closed);
}

static enum read_status in_value(struct call_reader *reader, struct input *in)
{
    for (; in->rest.size > 0; in->rest = str_from(in->rest, 1)) {
        struct str tag = str_from(in->rest, reader->lined && in->rest.at[0] == '\n'), after = tag;
        enum text_match closed = take_value_close(reader, &after, in->end);
        enum text_match lost =
            closed == MATCH_YES || reader->in_cdata ? MATCH_NO : is_beyond_value(reader, tag, in->end);
        if (MAX(closed, lost) == MATCH_YES) {
            in->rest = closed == MATCH_YES ? after : tag;
            bool readable = closed == MATCH_YES || !reader->passed_closer;
            return readable && bare_value_finish(&reader->value, arguments_of(reader)) ? go_to(reader, AT_KEY)
                                                                                       : READ_INVALID;
        }
        if (MAX(closed, lost) == MATCH_PARTLY && (may_grow(in) || in->end == TEXT_CUT))
            break;
        bare_value_add(&reader->value, in->rest.at[0], arguments_of(reader));
    }
    return in->end <= TEXT_AT_MARKER ? READ_MORE : READ_INVALID;
}

/* The rest of a streamed call that proved unreadable is dropped, up to the last closer that its syntax has. */
static enum read_status in_debris(struct call_reader *reader, struct input *in)
{
    const char *closer = delimiter(reader, *delimiter(reader, SECTION_CLOSE) ? SECTION_CLOSE : CALL_CLOSE);
    enum read_status status = READ_INVALID;
    while (in->rest.size > 0 && (status = status_of(take_present(&in->rest, closer), in)) == READ_INVALID)
        in->rest = after_spaces(str_from(in->rest, 1));
    if (status != READ_OK && in->end == TEXT_GOES_ON)
        return READ_MORE;
    reader->closed = *delimiter(reader, SECTION_CLOSE);
    return commit(reader, in);
}

static const struct {
    enum read_status (*step)(struct call_reader *reader, struct input *in);
    bool keeps_spaces;
} places[] = {
    [AT_CALL] = { at_call },
    [AT_BODY] = { at_body },
    [IN_LIST] = { in_list },
    [IN_OBJECT] = { in_object, true },
    [AT_NAME] = { at_name },
    [AT_ARGUMENTS] = { at_arguments, true },
    [IN_ARGUMENTS] = { in_arguments, true },
    [AT_KEY] = { at_key },
    [IN_KEY] = { in_key },
    [AT_VALUE] = { at_value, true },
    [IN_VALUE] = { in_value, true },
    [IN_LITERAL] = { in_literal, true },
    [IN_DEBRIS] = { in_debris },
};

bool call_reader_resume(struct call_reader *reader, struct str text, enum text_end end)
{
    struct input in = { str_from(text, reader->at), end, text.size };
    enum read_status status = READ_OK;
    while (status == READ_OK) {
        if (!places[reader->place].keeps_spaces)
            in.rest = after_spaces(in.rest);
        status = places[reader->place].step(reader, &in);
        if (status == READ_INVALID && reader->rules.streamed && reader->found.call_count > reader->whole_count) {
            reader->begun = false;
            status = go_to(reader, IN_DEBRIS);
        }
    }
    reader->at = text.size - in.rest.size;
    if (status == READ_INVALID)
        message_keep_calls(&reader->found, reader->whole_count);
    return status == READ_INVALID;
}

void call_reader_done(struct call_reader *reader)
{
    message_done(&reader->found);
    buf_done(&reader->name);
    buf_done(&reader->key);
    buf_done(&reader->strict);
    bare_value_done(&reader->value);
    *reader = (struct call_reader){ 0 };
}
