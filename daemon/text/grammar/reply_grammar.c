/* What is written here must be what text/parse/ reads back without repairs. */
#include "text/grammar/reply_grammar.h"

#include "text/message.h"
#include "text/parse/scan.h"

static struct graph *machine_of(const struct reply_grammar *reply)
{
    return reply->terminals->machine;
}

static int32_t add_text(const struct reply_grammar *reply, int32_t from, const char *text)
{
    return graph_text(machine_of(reply), from, text);
}

static int32_t add_space(const struct reply_grammar *reply, int32_t from)
{
    return terminals_space(reply->terminals, from);
}

/* Before an answer or a call. A model that wants to begin with a word would fill any indentation first. */
static int32_t add_gap(const struct reply_grammar *reply, int32_t from)
{
    return reply->plain_text ? from : graph_call(machine_of(reply), from, reply->terminals->gap);
}

static int32_t either(const struct reply_grammar *reply, int32_t one, int32_t other)
{
    return graph_either(machine_of(reply), one, other);
}

static int32_t add_delimiter_text(const struct reply_grammar *reply, int32_t from, const char *delimiter)
{
    return notation_text(&(struct notation){ reply->terminals, reply->ctx->tokenizer }, from, delimiter);
}

static int32_t add_delimiter(const struct reply_grammar *reply, int32_t from, enum delimiter which)
{
    return add_delimiter_text(reply, from, reply->tool_format->delimiters[which]);
}

/* For a marker that the chat format lacks, this returns a state that is never reached. */
static int32_t add_marker(const struct reply_grammar *reply, int32_t from, enum marker marker)
{
    const struct grammar_ctx *ctx = reply->ctx;
    if (!(ctx->format.markers & MARKER_BIT(marker)))
        return graph_state(machine_of(reply));
    if (!(ctx->format.special & MARKER_BIT(marker)))
        return add_delimiter_text(reply, from, marker_spelling(&ctx->format, marker).at);
    return graph_then(machine_of(reply), from, EDGE_TOKEN,
                      tokenizer_find(ctx->tokenizer, marker_spelling(&ctx->format, marker)), 0);
}

static int32_t add_optional(const struct reply_grammar *reply, int32_t from, enum marker marker)
{
    return either(reply, from, add_marker(reply, from, marker));
}

static int32_t add_bytes_between(struct graph *graph, int32_t from, int32_t low, int32_t high)
{
    int32_t loop = graph_then(graph, from, EDGE_EMPTY, 0, 0);
    graph_add(graph, (struct edge){ loop, loop, EDGE_RANGE, low, high });
    return loop;
}

/* Any bytes that spell none of the markers. With `no_json_start` they do not begin as an unmarked call could. */
static int32_t add_free_text(const struct reply_grammar *reply, int32_t from, unsigned markers, bool no_json_start)
{
    struct graph *machine = machine_of(reply);
    AUTO_GRAPH struct graph prose = graph_new(machine->budget);
    AUTO_GRAPH struct graph marked = graph_new(machine->budget);
    graph_link(&prose, add_bytes_between(&prose, START, 0, UINT8_MAX), FINAL);
    int32_t before = add_bytes_between(&marked, START, 0, UINT8_MAX), found = graph_state(&marked);
    int32_t blank = add_bytes_between(&marked, START, 0, ' ');
    markers &= reply->ctx->format.markers & ~reply->ctx->format.special;
    for (enum marker marker = 0; marker < MARKER_COUNT; marker++)
        if (markers & MARKER_BIT(marker))
            graph_link(&marked, graph_bytes(&marked, before, marker_spelling(&reply->ctx->format, marker)), found);
    for (const char *opener = "{[`"; no_json_start && *opener; opener++)
        graph_link(&marked, graph_bytes(&marked, blank, (struct str){ opener, 1 }), found);
    graph_link(&marked, add_bytes_between(&marked, found, 0, UINT8_MAX), FINAL);
    graph_seal(&prose, BY_LENGTH);
    graph_seal(&marked, BY_LENGTH);
    language_remove(&prose, &marked);
    return graph_embed(machine, from, &prose);
}

static int32_t add_value(const struct reply_grammar *reply, int32_t from)
{
    return graph_call(machine_of(reply), add_gap(reply, from), reply->value);
}

/* A model often has the last bracket and a newline in one token. */
static void add_end(const struct reply_grammar *reply, int32_t from)
{
    int32_t line = reply->plain_text ? graph_state(machine_of(reply)) : add_text(reply, from, "\n");
    graph_link(machine_of(reply), either(reply, from, either(reply, line, add_text(reply, line, "\n"))), FINAL);
}

static int32_t add_key(const struct reply_grammar *reply, int32_t from, const char *key)
{
    return add_space(reply, add_text(reply, from, key));
}

/* The model's own id for a call, as a member of its object. */
static int32_t add_id(const struct reply_grammar *reply, int32_t from)
{
    if (!*reply->tool_format->delimiters[ID_KEY])
        return graph_state(machine_of(reply));
    return add_delimiter_text(reply, add_key(reply, add_delimiter(reply, from, ID_KEY), ":"), "\"" ANY_WORD "\"");
}

/* From the end of the name in a CALL_OBJECT to the colon before its arguments. */
static int32_t add_arguments_key(const struct reply_grammar *reply, int32_t from)
{
    if (!*reply->tool_format->delimiters[NAME_KEY])
        return add_text(reply, from, "\"");
    int32_t at = add_key(reply, from, "\",");
    if (*reply->tool_format->delimiters[ARGUMENTS_KEY])
        return add_delimiter(reply, at, ARGUMENTS_KEY);
    return either(reply, add_text(reply, at, "\"arguments\""), add_text(reply, at, "\"parameters\""));
}

static int32_t add_object_call(const struct reply_grammar *reply, int32_t from)
{
    struct graph *machine = machine_of(reply);
    int32_t name = add_key(reply, from, "{"), end = graph_state(machine);
    name = either(reply, name, add_key(reply, add_id(reply, name), ","));
    if (*reply->tool_format->delimiters[NAME_KEY])
        name = add_key(reply, add_delimiter(reply, name, NAME_KEY), ":");
    name = add_text(reply, name, "\"");
    for (const struct tool_rules *callee = reply->callees; callee < reply->callees + reply->callee_count; callee++) {
        int32_t at = add_arguments_key(reply, terminals_choice(reply->terminals, name, callee->name));
        graph_link(machine, graph_call(machine, add_key(reply, at, ":"), callee->arguments), end);
    }
    end = either(reply, end, add_id(reply, add_key(reply, end, ",")));
    return add_text(reply, add_space(reply, end), "}");
}

/* The model chooses whether its tags have lines of their own. MiMo loops if they are forced on it. */
static int32_t add_named_call(const struct reply_grammar *reply, int32_t from)
{
    struct graph *machine = machine_of(reply);
    int32_t end = graph_state(machine);
    for (const struct tool_rules *callee = reply->callees; callee < reply->callees + reply->callee_count; callee++) {
        int32_t at = add_delimiter(reply, terminals_choice(reply->terminals, from, callee->name), NAME_CLOSE);
        graph_link(machine, graph_call(machine, at, callee->arguments), end);
        if (reply->tool_format->lined)
            graph_link(machine, graph_call(machine, add_text(reply, at, "\n"), callee->lined), end);
    }
    return end;
}

/* Any of the markers that come before the calls of a common format. */
static int32_t add_opener(const struct reply_grammar *reply, int32_t from)
{
    unsigned openers = reply->tool_format->openers & reply->ctx->format.markers;
    int32_t end = graph_state(machine_of(reply));
    if (!openers || !chat_format_marks_calls(&reply->ctx->format))
        graph_link(machine_of(reply), from, end);
    for (; openers; openers &= openers - 1)
        graph_link(machine_of(reply), add_space(reply, add_marker(reply, from, __builtin_ctz(openers))), end);
    return end;
}

/* Calls from their SECTION_OPEN to where their SECTION_CLOSE is due. */
static int32_t add_calls(const struct reply_grammar *reply, int32_t from, bool several)
{
    const struct tool_format *format = reply->tool_format;
    struct graph *machine = machine_of(reply);
    int32_t first = add_delimiter(reply, from, SECTION_OPEN), separator = reply->terminals->space;
    if (format->listed)
        first = add_key(reply, add_opener(reply, first), "[");
    int32_t at = add_delimiter(reply, format->listed ? first : add_opener(reply, first), CALL_OPEN);
    at = format->shape == CALL_OBJECT ? add_object_call(reply, at) : add_named_call(reply, at);
    at = add_delimiter(reply, at, CALL_CLOSE);
    if (!format->listed && format->openers & reply->ctx->format.markers & MARKER_BIT(MARKER_TOOL_CALL))
        at = add_marker(reply, add_space(reply, at), MARKER_TOOL_CALL_END);
    if (format->listed) {
        separator = reply->terminals->comma;
    } else if (!is_blank(str_of(format->delimiters[CALL_SEPARATOR]))) {
        separator = graph_state(machine);
        graph_link(machine, add_delimiter(reply, separator, CALL_SEPARATOR), FINAL);
    }
    if (several && !format->single)
        graph_add(machine, (struct edge){ at, first, EDGE_CALL, separator, MAX_CALLS - 1 });
    return format->listed ? add_text(reply, add_space(reply, at), "]") : at;
}

/* A SECTION_CLOSE that is one special token may be the one that ends the reply, which no grammar can hold. */
static void end_calls(const struct reply_grammar *reply, int32_t from)
{
    struct str closer = trimmed(str_of(reply->tool_format->delimiters[SECTION_CLOSE]));
    if (closer.size > 0 && special_size(closer) == closer.size)
        add_end(reply, from);
    add_end(reply, add_optional(reply, add_delimiter(reply, from, SECTION_CLOSE), MARKER_FILLER));
}

/* All that follows the reasoning. */
static int32_t tags_answer(const struct reply_grammar *reply)
{
    struct graph *machine = machine_of(reply);
    int32_t answer = graph_state(machine), calls = add_gap(reply, answer);
    if (reply->may_answer && reply->value) {
        add_end(reply, add_value(reply, answer));
        int32_t at = add_value(reply, add_marker(reply, add_gap(reply, answer), MARKER_RESPONSE));
        at = reply->plain_text ? at : add_space(reply, at);
        add_end(reply, add_marker(reply, at, MARKER_RESPONSE_END));
    } else if (reply->may_answer) {
        unsigned wrapper = MARKER_BIT(MARKER_RESPONSE) | MARKER_BIT(MARKER_RESPONSE_END);
        bool marked = chat_format_marks_calls(&reply->ctx->format);
        int32_t end = add_free_text(reply, add_optional(reply, answer, MARKER_RESPONSE), ~wrapper, !marked);
        end = add_optional(reply, end, MARKER_RESPONSE_END);
        graph_link(machine, add_optional(reply, end, MARKER_FILLER), FINAL);
        if (marked)
            calls = end;
    } else if (reply->ctx->format.calls == CALLS_OWN) { /* Kimi K3 writes an empty answer first */
        calls =
            either(reply, calls, add_marker(reply, add_marker(reply, answer, MARKER_RESPONSE), MARKER_RESPONSE_END));
    }
    if (reply->callee_count > 0)
        end_calls(reply, add_calls(reply, calls, !reply->one_call));
    return answer;
}

static int32_t tags_reply(const struct reply_grammar *reply)
{
    struct graph *machine = machine_of(reply);
    bool opened = reply->ctx->start == REPLY_IN_REASONING;
    int32_t answer = tags_answer(reply);
    if (reply->ctx->start == REPLY_IN_ANSWER) {
        graph_link(machine, START, answer);
        return START;
    }
    int32_t at = opened ? START : add_marker(reply, add_gap(reply, START), MARKER_THINK);
    at = add_free_text(reply, at, MARKER_BIT(MARKER_THINK_END), false);
    at = add_marker(reply, at, MARKER_THINK_END);
    /* The parser drops white space after the reasoning, so it may come before plain text too. */
    graph_link(machine, reply->plain_text ? graph_call(machine, at, reply->terminals->gap) : at, answer);
    if (opened)
        return START;
    graph_link(machine, START, answer);
    return answer;
}

static int32_t add_channel(const struct reply_grammar *reply, int32_t from, const char *name)
{
    return add_text(reply, add_marker(reply, from, MARKER_CHANNEL), name);
}

/* Muse names a message's recipient where harmony names its channel. */
static int32_t add_address(const struct reply_grammar *reply, int32_t from, const char *channel, const char *recipient)
{
    if (reply->ctx->format.dialect != DIALECT_MUSE)
        return add_channel(reply, from, channel);
    return add_text(reply, add_text(reply, from, " to="), recipient);
}

/* The rest of a header whose body is JSON. */
static int32_t add_json_header(const struct reply_grammar *reply, int32_t from)
{
    if (reply->ctx->format.dialect == DIALECT_MUSE)
        return add_marker(reply, from, MARKER_MESSAGE);
    int32_t spaced = add_text(reply, from, " ");
    int32_t typed = either(reply, spaced, add_marker(reply, either(reply, from, spaced), MARKER_CONSTRAIN));
    return add_marker(reply, either(reply, from, add_text(reply, typed, "json")), MARKER_MESSAGE);
}

/* From a body of free text to the next header. */
static int32_t add_harmony_body(const struct reply_grammar *reply, int32_t from)
{
    int32_t at = add_marker(reply, add_free_text(reply, from, HARMONY_MARKERS, false), MARKER_END);
    return add_text(reply, add_marker(reply, at, MARKER_START), "assistant");
}

/* The body of Muse's call names the tool again, and that name is the one that counts. */
static int32_t add_muse_calls(const struct reply_grammar *reply, int32_t from)
{
    struct graph *machine = machine_of(reply);
    int32_t first = graph_then(machine, from, EDGE_EMPTY, 0, 0), recipient = add_text(reply, first, " to=");
    int32_t end = graph_state(machine), next_header = graph_state(machine);
    for (size_t i = 0; i < reply->callee_count; i++) {
        struct reply_grammar only = *reply;
        only.callees += i;
        only.callee_count = 1;
        int32_t at = terminals_choice(reply->terminals, recipient, only.callees->name);
        at = add_calls(&only, add_marker(reply, at, MARKER_MESSAGE), false);
        graph_link(machine, add_delimiter(reply, at, SECTION_CLOSE), end);
    }
    int32_t at = add_marker(reply, add_marker(reply, next_header, MARKER_END), MARKER_START);
    graph_link(machine, add_text(reply, at, "assistant"), FINAL);
    if (!reply->one_call)
        graph_add(machine, (struct edge){ end, first, EDGE_CALL, next_header, MAX_CALLS - 1 });
    return end;
}

/* The recipient may come before the channel or after it. */
static int32_t add_harmony_call(const struct reply_grammar *reply, int32_t from)
{
    struct graph *machine = machine_of(reply);
    int32_t end = graph_state(machine), early = add_text(reply, from, " to=functions.");
    int32_t late = reply->ctx->format.dialect == DIALECT_MUSE
                       ? add_text(reply, from, " to=")
                       : add_text(reply, add_channel(reply, from, "commentary"), " to=functions.");
    for (const struct tool_rules *callee = reply->callees; callee < reply->callees + reply->callee_count; callee++) {
        int32_t at = add_channel(reply, terminals_choice(reply->terminals, early, callee->name), "commentary");
        at = add_json_header(reply, either(reply, at, terminals_choice(reply->terminals, late, callee->name)));
        graph_link(machine, graph_call(machine, add_space(reply, at), callee->arguments), end);
    }
    return end;
}

static int32_t harmony_reply(const struct reply_grammar *reply)
{
    struct graph *machine = machine_of(reply);
    enum reply_start start = reply->ctx->start;
    int32_t body = graph_state(machine), header = graph_state(machine);
    if (start == REPLY_AT_START) {
        graph_link(machine, START, header);
        graph_link(
            machine,
            add_harmony_body(reply, add_marker(reply, add_address(reply, START, "analysis", "self"), MARKER_MESSAGE)),
            header);
    } else if (start == REPLY_IN_ANSWER && reply->may_answer) {
        graph_link(machine, START, body);
    } else {
        graph_link(machine, add_harmony_body(reply, START), header);
    }

    if (reply->may_answer && reply->value) {
        graph_link(machine, add_json_header(reply, add_address(reply, header, "final", "user")), body);
        add_end(reply, add_value(reply, body));
    } else if (reply->may_answer) {
        int32_t preamble = add_marker(reply, add_channel(reply, header, "commentary"), MARKER_MESSAGE);
        graph_link(machine, add_harmony_body(reply, preamble), header);
        graph_link(machine, add_marker(reply, add_address(reply, header, "final", "user"), MARKER_MESSAGE), body);
        graph_link(machine, add_free_text(reply, body, HARMONY_MARKERS, false), FINAL);
    }
    add_end(reply,
            reply->ctx->format.calls == CALLS_OWN ? add_muse_calls(reply, header) : add_harmony_call(reply, header));
    return START;
}

int32_t reply_grammar_build(const struct reply_grammar *reply)
{
    return chat_format_is_harmony(&reply->ctx->format) ? harmony_reply(reply) : tags_reply(reply);
}
