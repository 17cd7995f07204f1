/* Replies of the form <think>REASONING</think>CONTENT, with calls after a marker or as JSON in place of the content.
 *
 * What may be a call is held back for as long as the call reader takes it. If it is none, it goes to
 * the part that it stood in. A call inside the reasoning is tentative: it counts only if nothing but calls follows it,
 * which is how a model that forgot </think> looks. */
#include "proto/util/mem.h"
#include "text/parse/calls.h"
#include "text/parse/parser.h"
#include "text/parse/scan.h"

/* Markers that come before a call, and those that are the start of its own text. */
#define OPENERS \
    (MARKER_BIT(MARKER_TOOL_CALL) | MARKER_BIT(MARKER_GRANITE_CALL) | MARKER_BIT(MARKER_LLAMA_CALL) | OWN_CALL_MARKERS)
#define PREFIXES (MARKER_BIT(MARKER_FUNCTION) | OWN_CALL_MARKERS)

struct tags {
    struct writer *writer;
    enum part part;
    bool fresh;       /* the part has had no text since it began */
    bool in_response; /* inside a wrapper around the answer */
    bool after_call;  /* no text has come since the last call */

    bool in_label;     /* the text since MARKER_THINK is the start of chat_format_think_label() */
    size_t label_size; /* how much of the label has come */

    bool holding;    /* text that may be a call is being held back */
    struct buf held; /* as it was written: the marker, and from `body_at` what followed it */
    size_t body_at;
    size_t calls_at; /* the reader is given what is held from here on */
    struct call_reader reader;
    struct message_mark passed; /* how much of the reader's calls the writer has */

    struct message tentative;
    struct buf tentative_text;
};

static void *tags_start(struct writer *writer)
{
    struct tags *tags = xcalloc(1, sizeof *tags);
    *tags = (struct tags){ writer, writer->rules.start == REPLY_IN_REASONING ? PART_REASONING : PART_CONTENT,
                           !writer->rules.continues };
    return tags;
}

static void tags_free(void *state)
{
    struct tags *tags = state;
    buf_done(&tags->held);
    call_reader_done(&tags->reader);
    message_done(&tags->tentative);
    buf_done(&tags->tentative_text);
    free(tags);
}

static bool has_tools(const struct tags *tags)
{
    return json_length(tags->writer->rules.tools) > 0;
}

static unsigned tags_expects(const void *state)
{
    const struct tags *tags = state;
    const struct reply_rules *rules = &tags->writer->rules;
    if (rules->constrained && tags->part == PART_REASONING)
        return MARKER_BIT(MARKER_THINK_END);
    if (rules->formatted && !tags->fresh)
        return tags->in_response ? MARKER_BIT(MARKER_RESPONSE_END) : 0;

    unsigned markers = has_tools(tags) ? OPENERS : 0;
    if (!(tags->holding && tags->reader.rules.marked))
        markers |= MARKER_BIT(MARKER_FILLER) | (has_tools(tags) ? PREFIXES : 0);
    if (tags->holding || tags->after_call)
        markers |= MARKER_BIT(MARKER_TOOL_CALL_END);
    /* Gemma's template takes a thought out of any place in the content. */
    if (rules->format.dialect == DIALECT_GEMMA && !tags->holding)
        markers |= MARKER_BIT(MARKER_THINK) & rules->format.special;
    /* Further into the content, the model is talking about these. */
    if (tags->fresh)
        markers |= MARKER_BIT(MARKER_THINK) | MARKER_BIT(MARKER_THINK_END);
    if (tags->part == PART_REASONING)
        return markers | MARKER_BIT(MARKER_THINK_END);
    return markers | (tags->fresh ? MARKER_BIT(MARKER_RESPONSE) : 0) |
           (tags->in_response ? MARKER_BIT(MARKER_RESPONSE_END) : 0);
}

static struct str spelling(const struct tags *tags, enum marker marker)
{
    return marker_spelling(&tags->writer->rules.format, marker);
}

static struct str written(const struct tags *tags, enum marker marker)
{
    return tags->writer->rules.format.special & MARKER_BIT(marker) ? str_of("") : spelling(tags, marker);
}

static void drop_tentative(struct tags *tags)
{
    writer_add(tags->writer, PART_REASONING, buf_str(&tags->tentative_text));
    tags->tentative_text.size = 0;
    message_done(&tags->tentative);
}

static void add_text(struct tags *tags, struct str text)
{
    AUTO_BUF struct buf plain = { 0 };
    if (memchr(text.at, *SPECIAL_BEGIN, text.size)) {
        specials_drop(text, &plain);
        text = buf_str(&plain);
    }
    if (!is_blank(text)) {
        drop_tentative(tags);
        tags->fresh = tags->after_call = false;
    }
    if (tags->part == PART_REASONING && tags->tentative.call_count > 0)
        buf_add(&tags->tentative_text, text);
    else
        writer_add(tags->writer, tags->part, text);
}

/* Returns whether the character belongs to the label, which is dropped. What only began like the label is reasoning. */
static bool skip_label(struct tags *tags, struct str character)
{
    struct str label = chat_format_think_label(&tags->writer->rules.format);
    if (!tags->in_label)
        return false;
    if (tags->label_size < label.size && character.size == 1 && character.at[0] == label.at[tags->label_size]) {
        tags->label_size++;
        return true;
    }
    tags->in_label = false;
    if (tags->label_size > 0 && tags->label_size < label.size)
        add_text(tags, (struct str){ label.at, tags->label_size });
    return false;
}

/* `opener` is the marker's text, which the reader gets too if it is a `prefix`. */
static void hold(struct tags *tags, bool marked, struct str opener, bool prefix)
{
    const struct reply_rules *rules = &tags->writer->rules;
    tags->holding = true;
    tags->held.size = 0;
    buf_add(&tags->held, opener);
    tags->body_at = opener.size;
    tags->calls_at = prefix ? 0 : opener.size;
    tags->passed = (struct message_mark){ 0 };
    call_reader_done(&tags->reader);
    tags->reader.rules = (struct call_rules){
        chat_format_calls(&rules->format),
        rules->tools,
        .room = writer_room_for_calls(tags->writer) - tags->tentative.call_count,
        .marked = marked,
        .streamed = rules->streams_arguments && tags->part == PART_CONTENT,
    };
}

static bool holds_only_marker(const struct tags *tags)
{
    return is_blank(str_from(buf_str(&tags->held), tags->body_at));
}

static void accept_calls(struct tags *tags)
{
    size_t size = tags->calls_at + tags->reader.size;
    if (tags->part == PART_REASONING) {
        message_add_delta(&tags->reader.found, &tags->passed, &tags->tentative);
        specials_drop((struct str){ tags->held.at, size }, &tags->tentative_text);
    } else {
        drop_tentative(tags);
        writer_end_calls(tags->writer, &tags->reader.found, &tags->passed);
    }
    tags->after_call = true;
    add_text(tags, str_from(buf_str(&tags->held), size));
}

/* Reads on in what is held. It stays held for as long as more may belong to it. */
static void read_held(struct tags *tags, enum text_end end)
{
    struct call_reader *reader = &tags->reader;
    tags->holding = !call_reader_resume(reader, str_from(buf_str(&tags->held), tags->calls_at), end);
    if (tags->holding) {
        if (reader->rules.streamed)
            writer_pass_calls(tags->writer, &reader->found, &tags->passed);
    } else if (reader->found.call_count > 0) {
        accept_calls(tags);
    } else if (!holds_only_marker(tags) || end == TEXT_CUT || !tags->after_call) {
        add_text(tags, buf_str(&tags->held)); /* else it was an opening tag that was meant to close */
    }
}

static void add_held(struct tags *tags, struct str text)
{
    buf_add(&tags->held, text);
    read_held(tags, TEXT_GOES_ON);
}

static void enter(struct tags *tags, enum part part)
{
    if (tags->tentative.call_count == 0)
        writer_break(tags->writer, PART_REASONING);
    writer_break(tags->writer, PART_CONTENT);
    tags->part = part;
    tags->fresh = true;
}

static void apply_marker(struct tags *tags, enum marker marker)
{
    if (marker == MARKER_THINK || marker == MARKER_THINK_END) {
        enter(tags, marker == MARKER_THINK ? PART_REASONING : PART_CONTENT);
        tags->in_label = marker == MARKER_THINK;
        tags->label_size = 0;
    } else if (marker == MARKER_RESPONSE || marker == MARKER_RESPONSE_END) {
        tags->in_response = marker == MARKER_RESPONSE;
        writer_break(tags->writer, PART_CONTENT);
    } else if (MARKER_BIT(marker) & PREFIXES) {
        hold(tags, true, spelling(tags, marker), true);
    } else if (MARKER_BIT(marker) & OPENERS) {
        hold(tags, true, written(tags, marker), false);
    } else if (marker == MARKER_TOOL_CALL_END && tags->tentative.call_count > 0) {
        buf_add(&tags->tentative_text, written(tags, marker));
    }
}

static void tags_marker(void *state, enum marker marker)
{
    struct tags *tags = state;
    skip_label(tags, str_of(""));
    bool doubled = tags->holding && MARKER_BIT(marker) & OPENERS && holds_only_marker(tags);
    bool breaks_off = tags->part == PART_REASONING && marker == MARKER_THINK_END; /* as a tentative call may */
    if (tags->holding && !doubled)
        read_held(tags, breaks_off ? TEXT_ENDS : TEXT_AT_MARKER);
    if (tags->holding && !doubled)
        add_held(tags, spelling(tags, marker));
    else if (tags_expects(tags) & MARKER_BIT(marker))
        apply_marker(tags, marker);
    else
        add_text(tags, written(tags, marker));
}

static void tags_character(void *state, struct str character)
{
    struct tags *tags = state;
    const struct reply_rules *rules = &tags->writer->rules;
    if (skip_label(tags, character))
        return;
    bool may_be_unmarked = has_tools(tags) && !(rules->constrained && chat_format_marks_calls(&rules->format));
    if (!tags->holding && tags->part == PART_CONTENT && tags->fresh && may_be_unmarked &&
        strchr("{[`", character.at[0]))
        hold(tags, false, str_of(""), false);
    if (tags->holding)
        add_held(tags, character);
    else
        add_text(tags, character);
}

static void tags_finish(void *state, bool cut)
{
    struct tags *tags = state;
    if (!cut)
        skip_label(tags, str_of(""));
    if (tags->holding)
        read_held(tags, cut ? TEXT_CUT : TEXT_ENDS);
    if (cut)
        drop_tentative(tags);
    if (tags->tentative.call_count > 0)
        writer_end_calls(tags->writer, &tags->tentative, &(struct message_mark){ 0 });
}

const struct parser tags_parser = { tags_start, tags_free, tags_expects, tags_marker, tags_character, tags_finish };
