/* What is written here must be what text/parse/ reads back, with no slip to mend. */
#include "text/grammar/reply_grammar.h"

#include "text/message.h"
#include "text/parse/scan.h"

static struct graph *machine_of(const struct layout *layout)
{
    return layout->speller->machine;
}

static int32_t add_text(const struct layout *layout, int32_t from, const char *text)
{
    return graph_text(machine_of(layout), from, text);
}

static int32_t add_space(const struct layout *layout, int32_t from)
{
    return spell_space(layout->speller, from);
}

/* Before an answer or a call. A model that wants to begin with a word would fill any indentation first. */
static int32_t add_gap(const struct layout *layout, int32_t from)
{
    return layout->plain_text ? from : graph_call(machine_of(layout), from, layout->speller->gap);
}

static int32_t either(const struct layout *layout, int32_t one, int32_t other)
{
    return graph_either(machine_of(layout), one, other);
}

/* For one that the dialect lacks, it gives a state that is never reached. */
static int32_t add_marker(const struct layout *layout, int32_t from, enum marker marker)
{
    const struct setting *setting = layout->setting;
    if (!layout_has(setting, marker))
        return graph_state(machine_of(layout));
    if (!(setting->dialect.special & MARKER_BIT(marker)))
        return graph_bytes(machine_of(layout), from, marker_spelling(marker));
    return graph_then(machine_of(layout), from, EDGE_TOKEN, tokenizer_find(setting->tokenizer, marker_spelling(marker)),
                      0);
}

static int32_t add_bytes_between(struct graph *graph, int32_t from, int32_t low, int32_t high)
{
    int32_t loop = graph_then(graph, from, EDGE_EMPTY, 0, 0);
    graph_add(graph, (struct edge){ loop, loop, EDGE_RANGE, low, high });
    return loop;
}

/* Any bytes that spell none of those markers. A `wary` text does not begin as a call with no marker could. */
static int32_t add_prose(const struct layout *layout, int32_t from, unsigned markers, bool wary)
{
    struct graph *machine = machine_of(layout);
    AUTO_GRAPH struct graph prose = graph_new(machine->effort);
    AUTO_GRAPH struct graph marked = graph_new(machine->effort);
    graph_link(&prose, add_bytes_between(&prose, START, 0, UINT8_MAX), FINAL);
    int32_t before = add_bytes_between(&marked, START, 0, UINT8_MAX), found = graph_state(&marked);
    int32_t blank = add_bytes_between(&marked, START, 0, ' ');
    markers &= layout->setting->dialect.markers & ~layout->setting->dialect.special;
    for (enum marker marker = 0; marker < MARKER_COUNT; marker++)
        if (markers & MARKER_BIT(marker))
            graph_link(&marked, graph_bytes(&marked, before, marker_spelling(marker)), found);
    for (const char *opener = "{[`"; wary && *opener; opener++)
        graph_link(&marked, graph_bytes(&marked, blank, (struct str){ opener, 1 }), found);
    graph_link(&marked, add_bytes_between(&marked, found, 0, UINT8_MAX), FINAL);
    graph_seal(&prose, BY_LENGTH);
    graph_seal(&marked, BY_LENGTH);
    language_remove(&prose, &marked);
    return graph_embed(machine, from, &prose);
}

static int32_t add_value(const struct layout *layout, int32_t from)
{
    return graph_call(machine_of(layout), add_gap(layout, from), layout->value);
}

/* A model often has the last bracket and a newline in one token. */
static void add_end(const struct layout *layout, int32_t from)
{
    int32_t line = layout->plain_text ? graph_state(machine_of(layout)) : add_text(layout, from, "\n");
    graph_link(machine_of(layout), either(layout, from, either(layout, line, add_text(layout, line, "\n"))), FINAL);
}

static int32_t add_key(const struct layout *layout, int32_t from, const char *key)
{
    return add_space(layout, add_text(layout, from, key));
}

static int32_t add_json_call(const struct layout *layout, int32_t from)
{
    struct graph *machine = machine_of(layout);
    int32_t name = add_key(layout, add_key(layout, from, "{"), "\"name\":"), end = graph_state(machine);
    name = add_text(layout, name, "\"");
    for (const struct callee *callee = layout->callees; callee < layout->callees + layout->callee_count; callee++) {
        int32_t at = add_key(layout, spell_choice(layout->speller, name, callee->name), "\",");
        at = either(layout, add_text(layout, at, "\"arguments\""), add_text(layout, at, "\"parameters\""));
        graph_link(machine, graph_call(machine, add_key(layout, at, ":"), callee->arguments), end);
    }
    return add_text(layout, add_space(layout, end), "}");
}

/* The model chooses whether its tags have lines of their own. MiMo loops if they are forced on it. */
static int32_t add_tagged_call(const struct layout *layout, int32_t from)
{
    struct graph *machine = machine_of(layout);
    int32_t name = add_marker(layout, from, MARKER_FUNCTION), end = graph_state(machine);
    for (const struct callee *callee = layout->callees; callee < layout->callees + layout->callee_count; callee++) {
        int32_t at = add_text(layout, spell_choice(layout->speller, name, callee->name), ">");
        graph_link(machine, graph_call(machine, at, callee->arguments), end);
        graph_link(machine, graph_call(machine, add_text(layout, at, "\n"), callee->lined), end);
    }
    return add_text(layout, end, "</function>");
}

static void allow_another(const struct layout *layout, int32_t end, int32_t separator, int32_t first)
{
    if (!layout->one_call)
        graph_add(machine_of(layout), (struct edge){ end, first, EDGE_CALL, separator, MAX_CALLS - 1 });
}

static int32_t add_calls(const struct layout *layout, int32_t from)
{
    const struct setting *setting = layout->setting;
    if (!dialect_marks_calls(&setting->dialect))
        return add_json_call(layout, either(layout, from, add_marker(layout, from, MARKER_LLAMA_CALL)));
    if (layout_has(setting, MARKER_GRANITE_CALL) && !layout_has(setting, MARKER_FUNCTION)) {
        int32_t at =
            either(layout, add_marker(layout, from, MARKER_GRANITE_CALL), add_marker(layout, from, MARKER_TOOL_CALL));
        int32_t first = add_key(layout, add_space(layout, at), "["), end = add_json_call(layout, first);
        allow_another(layout, end, layout->speller->comma, first);
        return add_text(layout, add_space(layout, end), "]");
    }
    bool wrapped = layout_has(setting, MARKER_TOOL_CALL);
    int32_t first = graph_then(machine_of(layout), from, EDGE_EMPTY, 0, 0);
    int32_t at = wrapped ? add_space(layout, add_marker(layout, first, MARKER_TOOL_CALL)) : first;
    at = layout_has(setting, MARKER_FUNCTION) ? add_tagged_call(layout, at) : add_json_call(layout, at);
    at = wrapped ? add_marker(layout, add_space(layout, at), MARKER_TOOL_CALL_END) : at;
    allow_another(layout, at, layout->speller->space, first);
    return at;
}

/* All that follows the reasoning. */
static int32_t tags_answer(const struct layout *layout)
{
    struct graph *machine = machine_of(layout);
    int32_t answer = graph_state(machine), calls = add_gap(layout, answer);
    if (layout->may_answer && layout->value) {
        add_end(layout, add_value(layout, answer));
        int32_t at = add_value(layout, add_marker(layout, add_gap(layout, answer), MARKER_RESPONSE));
        add_end(layout, add_marker(layout, layout->plain_text ? at : add_space(layout, at), MARKER_RESPONSE_END));
    } else if (layout->may_answer) {
        unsigned wrapper = MARKER_BIT(MARKER_RESPONSE) | MARKER_BIT(MARKER_RESPONSE_END);
        int32_t end = add_prose(layout, answer, ~wrapper, !dialect_marks_calls(&layout->setting->dialect));
        graph_link(machine, end, FINAL);
        if (dialect_marks_calls(&layout->setting->dialect))
            calls = end;
    }
    if (layout->callee_count > 0)
        add_end(layout, add_calls(layout, calls));
    return answer;
}

static int32_t tags_reply(const struct layout *layout)
{
    struct graph *machine = machine_of(layout);
    bool opened = layout->setting->opening == OPENING_REASONING;
    int32_t answer = tags_answer(layout);
    if (layout->setting->opening == OPENING_ANSWER) {
        graph_link(machine, START, answer);
        return START;
    }
    int32_t at = opened ? START : add_marker(layout, add_gap(layout, START), MARKER_THINK);
    at = add_prose(layout, at, MARKER_BIT(MARKER_THINK_END), false);
    at = add_marker(layout, at, MARKER_THINK_END);
    /* The parser drops white space after the reasoning, so it may come before plain text too. */
    graph_link(machine, layout->plain_text ? graph_call(machine, at, layout->speller->gap) : at, answer);
    if (opened)
        return START;
    graph_link(machine, START, answer);
    return answer;
}

static int32_t add_channel(const struct layout *layout, int32_t from, const char *name)
{
    return add_text(layout, add_marker(layout, from, MARKER_CHANNEL), name);
}

/* The rest of a header whose body is JSON. */
static int32_t add_json_header(const struct layout *layout, int32_t from)
{
    int32_t spaced = add_text(layout, from, " ");
    int32_t typed = either(layout, spaced, add_marker(layout, either(layout, from, spaced), MARKER_CONSTRAIN));
    return add_marker(layout, either(layout, from, add_text(layout, typed, "json")), MARKER_MESSAGE);
}

/* From a body of free text to the next header. */
static int32_t add_aside(const struct layout *layout, int32_t from)
{
    int32_t at = add_marker(layout, add_prose(layout, from, HARMONY_MARKERS, false), MARKER_END);
    return add_text(layout, add_marker(layout, at, MARKER_START), "assistant");
}

/* The recipient may come before the channel or after it. */
static void add_harmony_calls(const struct layout *layout, int32_t from)
{
    struct graph *machine = machine_of(layout);
    int32_t early = add_text(layout, from, " to=functions.");
    int32_t late = add_text(layout, add_channel(layout, from, "commentary"), " to=functions.");
    for (const struct callee *callee = layout->callees; callee < layout->callees + layout->callee_count; callee++) {
        int32_t at = add_channel(layout, spell_choice(layout->speller, early, callee->name), "commentary");
        at = add_json_header(layout, either(layout, at, spell_choice(layout->speller, late, callee->name)));
        add_end(layout, graph_call(machine, add_space(layout, at), callee->arguments));
    }
}

static int32_t harmony_reply(const struct layout *layout)
{
    struct graph *machine = machine_of(layout);
    enum opening opening = layout->setting->opening;
    int32_t body = graph_state(machine), header = graph_state(machine);
    if (opening == OPENING_NOTHING) {
        graph_link(machine, START, header);
        graph_link(machine,
                   add_aside(layout, add_marker(layout, add_channel(layout, START, "analysis"), MARKER_MESSAGE)),
                   header);
    } else if (opening == OPENING_ANSWER && layout->may_answer) {
        graph_link(machine, START, body);
    } else {
        graph_link(machine, add_aside(layout, START), header);
    }

    if (layout->may_answer && layout->value) {
        graph_link(machine, add_json_header(layout, add_channel(layout, header, "final")), body);
        add_end(layout, add_value(layout, body));
    } else if (layout->may_answer) {
        int32_t preamble = add_marker(layout, add_channel(layout, header, "commentary"), MARKER_MESSAGE);
        graph_link(machine, add_aside(layout, preamble), header);
        graph_link(machine, add_marker(layout, add_channel(layout, header, "final"), MARKER_MESSAGE), body);
        graph_link(machine, add_prose(layout, body, HARMONY_MARKERS, false), FINAL);
    }
    add_harmony_calls(layout, header);
    return START;
}

int32_t layout_reply(const struct layout *layout)
{
    return dialect_is_harmony(&layout->setting->dialect) ? harmony_reply(layout) : tags_reply(layout);
}
