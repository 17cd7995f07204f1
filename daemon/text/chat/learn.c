/* A template is given calls whose names, keys and values are known. What it writes between those are the delimiters.
 * Where two delimiters meet, as the closer of one call and the opener of the next do, they are told apart by what the
 * text before the first call and the text after the last have in common with the text between two. */
#include "text/chat/learn.h"

#include "text/parse/loose_json.h"
#include "text/parse/reply.h"
#include "text/parse/scan.h"

#include <ctype.h>

/* Texts that no template has of its own. The keys are in order, since some templates sort them. */
#define QUESTION "probe_question"
#define ANSWER "probe_answer"
#define THOUGHT "probe_thought"
#define CALL_ID "probe0001" /* Mistral's templates want nine characters */
#define NAME_1 "probe_first"
#define NAME_2 "probe_second"
#define KEY_1 "probe_key_a"
#define KEY_2 "probe_key_b"
#define STRING "probe_string"
#define NUMBER "73541"

#define TOOL(name, properties)                                                         \
    "{'type': 'function', 'function': {'name': '" name "', 'description': 'A tool.', " \
    "'parameters': {'type': 'object', 'required': [], 'properties': {" properties "}}}}"
#define PROPERTY(key, type) "'" key "': {'type': '" type "', 'description': 'A value.'}"
#define CALL(name, arguments) \
    "{'id': '" CALL_ID "', 'type': 'function', 'function': {'name': '" name "', 'arguments': " arguments "}}"
#define CALL_1 CALL(NAME_1, "{'" KEY_1 "': '" STRING "', '" KEY_2 "': " NUMBER "}")
#define CALL_2 CALL(NAME_2, "{'probe_list': [{'a': true}, 'b']}")
#define TURN(members) "[{'role': 'user', 'content': '" QUESTION "'}, {'role': 'assistant', " members "}]"
#define CALLING(calls) TURN("'content': '', 'reasoning_content': '', 'tool_calls': [" calls "]")

static const char TOOLS[] = "[" TOOL(NAME_1, PROPERTY(KEY_1, "string") ", " PROPERTY(KEY_2, "integer")) ", " TOOL(
    NAME_2, PROPERTY("probe_list", "array")) "]";

/* Far more than any template writes for these calls. It bounds the searches below. */
enum { MAX_SAMPLE = 4096 };

/* Appends what the template writes after the question. */
static bool render(const struct chat_template *template, struct json_object *given, const char *messages, bool tools,
                   struct buf *out)
{
    AUTO(json_object) *variables = json_share_all(NULL, given);
    AUTO_BUF struct buf text = { 0 };
    json_set(variables, "messages", json_tokener_parse(messages));
    json_set(variables, "tools", tools ? json_tokener_parse(TOOLS) : NULL);
    json_set_flag(variables, "add_generation_prompt", false);
    if (!chat_template_probe(template, variables, &text))
        return false;
    const char *question = strstr(buf_str(&text).at, QUESTION);
    buf_add(out, str_of(question ? question + strlen(QUESTION) : ""));
    return true;
}

static struct str span(const char *begin, const char *end)
{
    return (struct str){ begin, (size_t)(end - begin) };
}

static const char *end_of(struct str text)
{
    return text.at + text.size;
}

/* Splits the text around the first `word` in it. */
static bool split(struct str *rest, const char *word, struct str *ret_before)
{
    const char *found = memmem(rest->at, rest->size, word, strlen(word));
    if (!found)
        return false;
    *ret_before = span(rest->at, found);
    *rest = span(found + strlen(word), end_of(*rest));
    return true;
}

/* Whether a place in the text that starts at `start` is inside a <tag> or a character. */
static bool is_inside(const char *start, const char *at)
{
    if ((*at & 0xc0) == 0x80)
        return true;
    while (at > start && at[-1] != '<' && at[-1] != '>')
        at--;
    return at > start && at[-1] == '<';
}

/* The size of what two texts start with alike, in whole tags. */
static size_t common_start(struct str a, struct str b)
{
    size_t size = 0;
    while (size < MIN(a.size, b.size) && a.at[size] == b.at[size])
        size++;
    while (size > 0 && is_inside(a.at, a.at + size))
        size--;
    return size;
}

/* The same for their ends, less any white space that this begins with. Each is part of a text from `start` on. */
static size_t common_end(struct str a, const char *a_start, struct str b, const char *b_start)
{
    size_t size = 0;
    while (size < MIN(a.size, b.size) && *(end_of(a) - size - 1) == *(end_of(b) - size - 1))
        size++;
    while (size > 0 && (is_inside(a_start, end_of(a) - size) || is_inside(b_start, end_of(b) - size) ||
                        is_space(*(end_of(a) - size))))
        size--;
    return size;
}

/* What the model itself would write of a rendered turn with calls, given one with an answer. */
static struct str own_text(struct str turn, struct str answered, const struct chat_format *format)
{
    static const enum marker closers[] = { MARKER_THINK_END, MARKER_RESPONSE_END };
    struct str before, after = answered, head;
    if (!split(&after, ANSWER, &before))
        before = after = answered;
    const char *start = turn.at;
    turn = str_from(turn, common_start(turn, before));
    turn.size -= common_end(turn, start, after, answered.at);
    for (size_t i = 0; i < COUNT(closers); i++) {
        struct str rest = turn;
        if (split(&rest, marker_spelling(format, closers[i]).at, &head) &&
            memmem(rest.at, rest.size, NAME_1, strlen(NAME_1)))
            turn = rest;
    }
    return trimmed(turn);
}

/* Whether the reply parser finds the first `count` known calls in the text, and no content but what ends the turn. */
static bool reads_back(const struct chat_format *format, struct str text, size_t count)
{
    AUTO(json_object) *tools = json_tokener_parse(TOOLS);
    AUTO(json_object) *wanted = json_tokener_parse("[" CALL_1 ", " CALL_2 "]");
    AUTO_MESSAGE struct message message = { 0 };
    struct reply *reply = reply_new(&(struct reply_rules){ *format, .tools = tools }, &message);
    reply_add(reply, text);
    reply_finish(reply, false);
    reply_free(reply);
    struct str content = trimmed(buf_str(&message.content));
    bool same = message.call_count == count && content.size <= text.size &&
                str_equal(content, str_from(text, text.size - content.size));
    for (size_t i = 0; i < count && same; i++) {
        struct json_object *function = json_get(json_item(wanted, i), "function");
        AUTO(json_object) *arguments = json_tokener_parse(message.calls[i].arguments.at);
        same = text_equal(message.calls[i].name, json_text(function, "name", "")) &&
               json_object_equal(arguments, json_get(function, "arguments"));
    }
    return same;
}

/* A delimiter that is too long is left empty, and the calls then fail to be read back. */
static void set(struct tool_format *format, enum delimiter which, struct str text)
{
    AUTO_BUF struct buf general = { 0 };
    for (struct str before; split(&text, CALL_ID, &before);)
        buf_format(&general, "%.*s" ANY_WORD, STR_ARGS(before));
    buf_add(&general, text);
    if (general.size < DELIMITER_SIZE)
        memcpy(format->delimiters[which], buf_str(&general).at, general.size + 1);
}

/* Where one call's name and arguments, or its object, lie in a text. */
struct sample {
    struct str text;
    const char *begin, *end; /* of the first call */
    const char *next;        /* the same as `begin` for the second call, if there is one */
};

/* The brace that opens the object in which this name is a string, or NULL. */
static const char *object_around(struct str text, const char *name)
{
    const char *found = memmem(text.at, text.size, name, strlen(name));
    return found && found > text.at && found[-1] == '"' ? memrchr(text.at, '{', (size_t)(found - text.at)) : NULL;
}

static bool learn_object(struct sample *sample, struct tool_format *format)
{
    AUTO_BUF struct buf json = { 0 };
    struct str rest = span(sample->begin, end_of(sample->text));
    if (!loose_json_read(&rest, &json))
        return false;
    sample->end = rest.at;
    sample->next = object_around(rest, NAME_2);
    format->shape = CALL_OBJECT;
    for (struct str object = buf_str(&json), key, value; json_text_next_member(&object, &key, &value);) {
        if (str_is(value, "\"" NAME_1 "\""))
            set(format, NAME_KEY, key);
        else if (str_is(value, "\"" CALL_ID "\"") || str_is(value, "\"\\u0002\""))
            set(format, ID_KEY, key);
        else if (str_begins(value, "{") && !str_is(key, "\"" NAME_1 "\""))
            set(format, ARGUMENTS_KEY, key);
    }
    return true;
}

/* The texts around the first call's keys and values. */
struct gaps {
    struct str after_name, before_string, between, before_number;
};

static bool learn_tags(struct gaps gaps, const char *start, struct str *rest, struct tool_format *format)
{
    size_t shared = common_end(gaps.after_name, start, gaps.between, start);
    set(format, KEY_OPEN, str_from(gaps.between, gaps.between.size - shared));
    gaps.after_name.size -= shared;
    gaps.between.size -= shared;
    format->shape = CALL_TAGS;
    format->lined =
        str_begins(gaps.between, "\n") && gaps.before_number.size > 0 && end_of(gaps.before_number)[-1] == '\n';
    set(format, NAME_CLOSE, format->lined ? trimmed(gaps.after_name) : gaps.after_name);
    set(format, VALUE_CLOSE, format->lined ? trimmed(gaps.between) : gaps.between);
    set(format, KEY_CLOSE, trimmed(gaps.before_number));
    if (!str_equal(gaps.before_string, gaps.before_number))
        set(format, STRING_KEY_CLOSE, trimmed(gaps.before_string));
    return shared > 0 && !is_blank(gaps.between) && !is_blank(gaps.before_number) &&
           delimiter_take(rest, format->delimiters[VALUE_CLOSE]) == MATCH_YES;
}

static bool learn_arguments(struct sample *sample, struct tool_format *format)
{
    struct str rest = sample->text, head;
    struct gaps gaps;
    if (!split(&rest, NAME_1, &head) || !split(&rest, KEY_1, &gaps.after_name) ||
        !split(&rest, STRING, &gaps.before_string) || !split(&rest, KEY_2, &gaps.between) ||
        !split(&rest, NUMBER, &gaps.before_number))
        return false;
    const char *brace = memrchr(gaps.after_name.at, '{', gaps.after_name.size);
    struct str colon = trimmed(gaps.before_number);
    if (brace && take(&rest, "}")) {
        format->shape = CALL_JSON;
        set(format, NAME_CLOSE, span(gaps.after_name.at, brace));
        if (str_is(colon, ":") && take(&gaps.before_string, ":"))
            set(format, STRING_QUOTE, trimmed(gaps.before_string));
    } else if (str_is(colon, "=")) {
        format->shape = CALL_KEYWORDS;
        set(format, NAME_CLOSE, gaps.after_name);
        set(format, KEY_CLOSE, colon);
    } else if (!learn_tags(gaps, sample->text.at, &rest, format)) {
        return false;
    }
    sample->begin = end_of(head);
    sample->end = rest.at;
    sample->next = memmem(rest.at, rest.size, NAME_2, strlen(NAME_2));
    return true;
}

static bool learn_call(struct sample *sample, struct tool_format *format)
{
    sample->begin = object_around(sample->text, NAME_1);
    return sample->begin ? learn_object(sample, format) : learn_arguments(sample, format);
}

static struct str first_tag(struct str text)
{
    const char *end = memchr(text.at, '>', text.size);
    return end ? span(text.at, end + 1) : text;
}

/* `two` is empty if the template takes only one call. */
static bool learn_format(struct sample one, struct sample two, struct tool_format *format)
{
    format->single = two.text.size == 0;
    if (!learn_call(&one, format) || (!format->single && !(learn_call(&two, format) && two.next)))
        return false;
    struct str head = span(one.text.at, one.begin), tail = span(one.end, end_of(one.text)), bracket = trimmed(head);
    format->listed = format->shape == CALL_OBJECT && bracket.size > 0 && end_of(bracket)[-1] == '[' && take(&tail, "]");
    if (format->listed) {
        head = span(head.at, end_of(bracket) - 1);
    } else if (!format->single) {
        struct str between = span(two.end, two.next);
        size_t opener = common_end(head, head.at, between, two.text.at);
        set(format, CALL_OPEN, str_from(head, head.size - opener));
        head.size -= opener;
        between.size -= opener;
        size_t closer = common_start(between, tail);
        set(format, CALL_CLOSE, (struct str){ tail.at, closer });
        set(format, CALL_SEPARATOR, str_from(between, closer));
        tail = str_from(tail, closer);
    } else if (tool_format_has_pairs(format)) {
        set(format, CALL_CLOSE, tail);
        tail.size = 0;
    }
    set(format, SECTION_OPEN, head);
    set(format, SECTION_CLOSE, first_tag(tail)); /* any more ends the turn */
    return !tool_format_has_pairs(format) || !is_blank(str_of(format->delimiters[CALL_CLOSE]));
}

/* Copies the text with ANY_NUMBER for each call's number, as in `functions.name:0` and `"id": "0"`. */
static struct sample without_numbers(struct str text, struct buf *copy)
{
    buf_add(copy, text);
    for (size_t i = 1; i < copy->size; i++)
        if (isdigit((unsigned char)copy->at[i]) && strchr(":\"", copy->at[i - 1]) &&
            !isalnum((unsigned char)copy->at[i + 1]))
            copy->at[i] = *ANY_NUMBER;
    return (struct sample){ buf_str(copy) };
}

enum learnt learn_calls(const struct chat_template *template, struct json_object *variables,
                        const struct chat_format *format, struct tool_format *ret)
{
    AUTO_BUF struct buf answered = { 0 };
    AUTO_BUF struct buf called = { 0 };
    AUTO_BUF struct buf called_twice = { 0 };
    bool answers =
        render(template, variables, TURN("'content': '" ANSWER "', 'reasoning_content': ''"), true, &answered);
    if (!render(template, variables, CALLING(CALL_1), true, &called))
        return answers ? LEARNT_REFUSAL : LEARNT_NOTHING;
    if (!strstr(buf_str(&called).at, STRING))
        return LEARNT_NOTHING;
    render(template, variables, CALLING(CALL_1 ", " CALL_2), true, &called_twice);
    struct str one = own_text(buf_str(&called), buf_str(&answered), format);
    struct str two = own_text(buf_str(&called_twice), buf_str(&answered), format);
    if (!memmem(two.at, two.size, STRING, strlen(STRING)) || !memmem(two.at, two.size, NAME_2, strlen(NAME_2)))
        two.size = 0;
    if (MAX(one.size, two.size) > MAX_SAMPLE)
        return LEARNT_UNREADABLE;
    if (reads_back(format, one, 1))
        return LEARNT_COMMON;

    *ret = (struct tool_format){ .cdata = chat_template_mentions(template, CDATA_OPEN) };
    struct chat_format own = *format;
    AUTO_BUF struct buf copy = { 0 };
    AUTO_BUF struct buf copy_of_two = { 0 };
    bool readable = learn_format(without_numbers(one, &copy), without_numbers(two, &copy_of_two), ret) &&
                    chat_format_adopt_calls(&own, ret) && reads_back(&own, one, 1) &&
                    (ret->single || reads_back(&own, two, 2));
    return readable ? LEARNT_OWN : LEARNT_UNREADABLE;
}

bool learn_shows_tools(const struct chat_template *template)
{
    AUTO(json_object) *variables = json_set(NULL, "tools", json_tokener_parse(TOOLS));
    AUTO_BUF struct buf text = { 0 };
    json_set(variables, "messages", json_tokener_parse("[{'role': 'user', 'content': '" QUESTION "'}]"));
    json_set_flag(variables, "add_generation_prompt", true);
    return chat_template_probe(template, variables, &text) && strstr(buf_str(&text).at, NAME_1);
}

void learn_reasoning_end(const struct chat_template *template, struct buf *out)
{
    static const char turn[] = TURN("'content': '" ANSWER "', 'reasoning_content': '" THOUGHT "', 'thinking': '" THOUGHT
                                    "', 'reasoning': '" THOUGHT "'");
    AUTO(json_object) *variables = json_set_flag(NULL, "enable_thinking", true);
    AUTO_BUF struct buf text = { 0 };
    render(template, variables, turn, false, &text);
    struct str rest = buf_str(&text), before, between;
    if (split(&rest, THOUGHT, &before) && split(&rest, ANSWER, &between))
        buf_add(out, trimmed(between));
}
