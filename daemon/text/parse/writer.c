#include "text/parse/writer.h"

#include "text/parse/scan.h"
#include "text/parse/stops.h"

void writer_start(struct writer *writer, const struct reply_rules *rules, struct message *message)
{
    *writer = (struct writer){ *rules, message, .filter = stop_filter_new(rules->stops, rules->stop_count) };
    writer_break(writer, PART_REASONING);
    if (rules->continues) /* white space at its start is then part of the text */
        writer->parts[rules->start == REPLY_IN_REASONING ? PART_REASONING : PART_CONTENT] =
            (struct part_state){ .begun = true };
}

void writer_done(struct writer *writer)
{
    stop_filter_free(writer->filter);
    for (size_t i = 0; i < COUNT(writer->parts); i++)
        buf_done(&writer->parts[i].gap);
}

static void copy_released(struct writer *writer)
{
    struct buf *content = &writer->message->content;
    buf_add(content, str_from(stop_filter_text(writer->filter), content->size));
    size_t match = stop_filter_match(writer->filter);
    if (match != SIZE_MAX)
        writer->message->stop = writer->rules.stops[match];
}

void writer_add_verbatim(struct writer *writer, struct str content)
{
    if (writer->over)
        return;
    writer->over = stop_filter_add(writer->filter, content);
    copy_released(writer);
}

static void put(struct writer *writer, enum part part, struct str text)
{
    if (part == PART_CONTENT)
        writer_add_verbatim(writer, text);
    else if (!writer->over)
        buf_add(&writer->message->reasoning, text);
}

/* White space waits for as long as a marker may still follow it. */
static void add_space(struct writer *writer, enum part part, struct str space)
{
    struct part_state *state = &writer->parts[part];
    bool marker_may_follow = part == PART_REASONING || !state->begun || json_length(writer->rules.tools) > 0;
    if (state->resuming && state->begun)
        return;
    if (state->resuming && (space.at[0] == '\n' || state->gap.size == 0)) {
        /* Only what follows a newline is indentation. */
        state->gap.size = 0;
        if (space.at[0] == '\n')
            buf_add(&state->gap, space);
    } else if (marker_may_follow) {
        buf_add(&state->gap, space);
    } else {
        put(writer, part, space);
    }
}

static void add_word(struct writer *writer, enum part part, struct str word)
{
    struct part_state *state = &writer->parts[part];
    struct str gap = buf_str(&state->gap);
    if (state->resuming && !state->begun)
        gap = str_from(gap, gap.size > 0); /* less its newline */
    else if (state->resuming && gap.size == 0)
        gap = str_of("\n");
    put(writer, part, gap);
    put(writer, part, word);
    state->gap.size = 0;
    state->begun = true;
    state->resuming = false;
}

void writer_add(struct writer *writer, enum part part, struct str text)
{
    for (size_t at = 0, end; at < text.size; at = end) {
        bool space = is_space(text.at[at]);
        for (end = at + 1; !space && end < text.size && !is_space(text.at[end]);)
            end++;
        (space ? add_space : add_word)(writer, part, (struct str){ text.at + at, end - at });
    }
}

void writer_break(struct writer *writer, enum part part)
{
    struct part_state *state = &writer->parts[part];
    state->resuming = true;
    if (!state->begun)
        state->gap.size = 0;
}

void writer_pass_calls(struct writer *writer, const struct message *found, struct message_mark *mark)
{
    struct message kept = *found;
    if (writer->rules.one_call)
        kept.call_count = MIN(kept.call_count, 1);
    if (!writer->over)
        message_add_delta(&kept, mark, writer->message);
}

void writer_end_calls(struct writer *writer, const struct message *found, struct message_mark *mark)
{
    writer_pass_calls(writer, found, mark);
    writer->over |= writer->rules.one_call;
    writer_break(writer, PART_CONTENT);
}

void writer_finish(struct writer *writer)
{
    const struct part_state *content = &writer->parts[PART_CONTENT];
    if (!content->resuming)
        put(writer, PART_CONTENT, buf_str(&content->gap));
    stop_filter_finish(writer->filter);
    copy_released(writer);
}
