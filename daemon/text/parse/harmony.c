/* Harmony, the format of gpt-oss (openai/harmony, docs/format.md). A reply is messages, of which the prompt has begun
 * the first:
 *
 *     <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>BODY<|end|>
 *
 * Models leave out, double and misplace every piece of that header, so it is read as a bag of words.
 *
 * Muse's dialect has no channels. Its reasoning is a message to=self, and its answer a message to=user. The body of its
 * call is in tags. */
#include "proto/util/mem.h"
#include "text/parse/calls.h"
#include "text/parse/parser.h"
#include "text/parse/scan.h"

/* A longer header is a body that lacks its <|message|>. */
enum { MAX_HEADER = 256 };

enum channel { CHANNEL_NONE, CHANNEL_ANALYSIS, CHANNEL_COMMENTARY, CHANNEL_FINAL };

struct header {
    struct str role, recipient;
    enum channel channel;
    struct str rest; /* what was not read */
};

struct harmony {
    struct writer *writer;
    enum { IN_HEADER, IN_TEXT, IN_CALL } place;
    enum part part; /* in text */

    struct buf header; /* with a space for each marker */
    bool started;      /* it began with <|start|> */
    size_t channel_at; /* where its first <|channel|> was, or SIZE_MAX */

    /* In a call */
    struct buf recipient, body;
    struct call_reader reader;
    bool reading;               /* more of the body may belong to the call */
    struct message_mark passed; /* how much of the reader's calls the writer has */
};

static void begin_header(struct harmony *harmony, bool started)
{
    harmony->place = IN_HEADER;
    harmony->header.size = 0;
    harmony->started = started;
    harmony->channel_at = SIZE_MAX;
}

static void begin_text(struct harmony *harmony, enum part part)
{
    harmony->place = IN_TEXT;
    harmony->part = part;
    if (harmony->writer->parts[part].begun)
        writer_break(harmony->writer, part);
}

static void *harmony_start(struct writer *writer)
{
    struct harmony *harmony = xcalloc(1, sizeof *harmony);
    harmony->writer = writer;
    begin_header(harmony, false);
    if (writer->rules.start != REPLY_AT_START) {
        harmony->place = IN_TEXT;
        harmony->part = writer->rules.start == REPLY_IN_REASONING ? PART_REASONING : PART_CONTENT;
    }
    return harmony;
}

static void harmony_free(void *state)
{
    struct harmony *harmony = state;
    buf_done(&harmony->header);
    buf_done(&harmony->recipient);
    buf_done(&harmony->body);
    call_reader_done(&harmony->reader);
    free(harmony);
}

static unsigned harmony_expects(UNUSED const void *state)
{
    return HARMONY_MARKERS;
}

static enum channel channel_named(struct str word)
{
    return str_begins(word, "analysis")  ? CHANNEL_ANALYSIS
           : str_begins(word, "comment") ? CHANNEL_COMMENTARY
           : str_begins(word, "final")   ? CHANNEL_FINAL
                                         : CHANNEL_NONE;
}

static bool is_speaker(struct str name)
{
    return str_is(name, "user") || str_is(name, "system") || str_is(name, "developer") || str_is(name, "tool");
}

static bool is_role(struct str name)
{
    return is_speaker(name) || str_begins(name, "functions.");
}

/* Returns whether the word belongs in a header. */
static bool read_word(const struct harmony *harmony, struct str word, struct header *header)
{
    size_t at = word.at - buf_str(&harmony->header).at;
    bool after_channel = at >= harmony->channel_at;
    if (take(&word, "to=") || (after_channel && str_begins(word, "functions.") && !header->recipient.at))
        header->recipient = word;
    else if (!after_channel && !header->role.at && (str_is(word, "assistant") || (harmony->started && is_role(word))))
        header->role = word;
    else if ((after_channel || harmony->started || header->role.at) && channel_named(word))
        header->channel = channel_named(word);
    else
        return header->recipient.at && (str_is(word, "json") || str_is(word, "code"));
    return true;
}

/* One that is not `closed` by <|message|> ends before the first word that does not belong. */
static struct header read_header(const struct harmony *harmony, bool closed)
{
    struct header header = { .rest = buf_str(&harmony->header) };
    while (!is_blank(header.rest)) {
        struct str next = after_spaces(header.rest), word = take_until(&next, " \t\r\n{");
        if (word.size == 0 || !read_word(harmony, word, &header)) {
            if (!closed)
                return header;
            next = str_from(next, word.size == 0);
        }
        header.rest = next;
    }
    return header;
}

static bool is_for_tool(const struct header *header)
{
    struct str to = header->recipient;
    return to.size > 0 && !is_speaker(to) && !str_is(to, "self") && !str_is(to, "assistant") && !str_is(to, "all") &&
           !str_is(to, "final");
}

static bool is_anothers(const struct header *header)
{
    return is_role(header->role) && !is_for_tool(header);
}

static void add_text(struct harmony *harmony, struct str text)
{
    AUTO_BUF struct buf plain = { 0 };
    specials_drop(text, &plain);
    writer_add(harmony->writer, harmony->part, buf_str(&plain));
}

static void read_call(struct harmony *harmony, enum text_end end)
{
    harmony->reading = harmony->reading && !call_reader_resume(&harmony->reader, buf_str(&harmony->body), end);
    if (harmony->reader.rules.streamed)
        writer_pass_calls(harmony->writer, &harmony->reader.found, &harmony->passed);
}

static void add_body(struct harmony *harmony, struct str text)
{
    if (harmony->place != IN_CALL) {
        add_text(harmony, text);
        return;
    }
    buf_add(&harmony->body, text);
    read_call(harmony, TEXT_GOES_ON);
}

static void begin_call(struct harmony *harmony, struct str recipient)
{
    const struct reply_rules *rules = &harmony->writer->rules;
    harmony->place = IN_CALL;
    harmony->recipient.size = harmony->body.size = 0;
    buf_add(&harmony->recipient, recipient);
    harmony->reading = json_length(rules->tools) > 0;
    harmony->passed = (struct message_mark){ 0 };
    call_reader_done(&harmony->reader);
    harmony->reader.rules = (struct call_rules){
        chat_format_calls(&rules->format),      rules->tools,   buf_str(&harmony->recipient),
        writer_room_for_calls(harmony->writer), .marked = true, .streamed = rules->streams_arguments,
    };
}

static void begin_body(struct harmony *harmony, const struct header *header)
{
    if (is_anothers(header) && !harmony->writer->rules.endless)
        harmony->writer->over = true;
    if (is_for_tool(header)) {
        begin_call(harmony, header->recipient);
    } else {
        bool reasoning = header->channel == CHANNEL_ANALYSIS || str_is(header->recipient, "self");
        begin_text(harmony, reasoning ? PART_REASONING : PART_CONTENT);
    }
    add_body(harmony, after_spaces(header->rest));
}

static void end_call(struct harmony *harmony, bool cut)
{
    const struct call_reader *reader = &harmony->reader;
    read_call(harmony, cut ? TEXT_CUT : TEXT_ENDS);
    struct str rest = str_from(buf_str(&harmony->body), reader->size);
    if (reader->found.call_count > 0 && (is_blank(rest) || reader->rules.streamed)) {
        writer_end_calls(harmony->writer, &reader->found, &harmony->passed);
        harmony->part = PART_CONTENT;
        add_text(harmony, trimmed(rest));
        return;
    }
    begin_text(harmony, PART_CONTENT);
    const struct str pieces[] = { str_of("to="), buf_str(&harmony->recipient), str_of(" "), buf_str(&harmony->body) };
    for (size_t i = 0; i < (harmony->body.size > 0 ? COUNT(pieces) : 2); i++)
        add_body(harmony, pieces[i]);
}

/* Whether a header that was cut ends in half a word of its own, rather than in a body. */
static bool ends_in_fragment(const struct harmony *harmony, const struct header *header)
{
    struct str rest = after_spaces(header->rest);
    take_until(&rest, " \t\r\n{");
    return rest.size == 0 && header->channel != CHANNEL_FINAL && (harmony->started || harmony->channel_at != SIZE_MAX);
}

/* Muse's recipient is the last word of its header, so one that was cut may be half of "self" or "user". */
static bool is_muse_fragment(const struct harmony *harmony, const struct header *header)
{
    struct str rest = after_spaces(header->rest);
    return harmony->writer->rules.format.dialect == DIALECT_MUSE && rest.size < strlen("to=") &&
           memcmp(rest.at, "to=", rest.size) == 0;
}

static void end_message(struct harmony *harmony, bool cut)
{
    if (harmony->place == IN_HEADER) {
        struct header header = read_header(harmony, false);
        if (cut && ends_in_fragment(harmony, &header))
            header.rest.size = 0;
        if (cut && is_muse_fragment(harmony, &header))
            header = (struct header){ .rest = str_of("") };
        if (!is_blank(header.rest) || is_for_tool(&header))
            begin_body(harmony, &header);
    }
    if (harmony->place == IN_CALL)
        end_call(harmony, cut);
    begin_header(harmony, false);
}

/* Text that the model wrote before it remembered to begin a message. */
static bool has_stray_text(const struct harmony *harmony)
{
    if (harmony->started || harmony->channel_at != SIZE_MAX)
        return false;
    struct header header = read_header(harmony, false);
    return !header.recipient.at && !is_blank(header.rest);
}

static void harmony_marker(void *state, enum marker marker)
{
    struct harmony *harmony = state;
    bool in_header = harmony->place == IN_HEADER;
    if (marker == MARKER_CHANNEL) {
        if (!in_header || has_stray_text(harmony))
            end_message(harmony, false);
        harmony->channel_at = MIN(harmony->channel_at, harmony->header.size);
        buf_add(&harmony->header, str_of(" "));
    } else if (marker == MARKER_CONSTRAIN && in_header) {
        buf_add(&harmony->header, str_of(" "));
    } else if (marker == MARKER_MESSAGE && in_header) {
        struct header header = read_header(harmony, true);
        begin_body(harmony, &header);
    } else if (marker != MARKER_CONSTRAIN && marker != MARKER_MESSAGE) {
        end_message(harmony, false);
        harmony->started = marker == MARKER_START;
    }
}

static void harmony_character(void *state, struct str character)
{
    struct harmony *harmony = state;
    if (harmony->place != IN_HEADER) {
        add_body(harmony, character);
        return;
    }
    specials_drop(character, &harmony->header);
    if (harmony->header.size > MAX_HEADER) {
        struct header header = read_header(harmony, false);
        begin_body(harmony, &header);
    }
}

static void harmony_finish(void *state, bool cut)
{
    end_message(state, cut);
}

const struct parser harmony_parser = { harmony_start,  harmony_free,      harmony_expects,
                                       harmony_marker, harmony_character, harmony_finish };
