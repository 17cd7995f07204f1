/* Bytes are repaired into characters, and markers are picked out of those. A parser then gets one character or marker
 * at a time, so that it cannot tell where the tokens ended. */
#include "text/parse/reply.h"

#include "proto/util/mem.h"
#include "text/parse/parser.h"
#include "text/unicode.h"

struct reply {
    struct writer writer;
    const struct parser *parser; /* NULL for plain text */
    void *state;
    struct buf unfinished; /* the start of a character */
    struct buf text;       /* what the parser has yet to get: between calls, the start of a marker */
    bool finished;
};

struct reply *reply_new(const struct reply_rules *rules, struct message *message)
{
    struct reply *reply = xcalloc(1, sizeof *reply);
    writer_start(&reply->writer, rules, message);
    if (rules->format.markers || json_length(rules->tools) > 0) {
        reply->parser = chat_format_is_harmony(&rules->format) ? &harmony_parser : &tags_parser;
        reply->state = reply->parser->start(&reply->writer);
    }
    return reply;
}

void reply_free(struct reply *reply)
{
    if (!reply)
        return;
    if (reply->parser)
        reply->parser->free(reply->state);
    writer_done(&reply->writer);
    buf_done(&reply->unfinished);
    buf_done(&reply->text);
    free(reply);
}

static bool is_over(const struct reply *reply)
{
    return reply->finished || reply->writer.over;
}

static void finish(struct reply *reply, bool cut)
{
    if (reply->finished)
        return;
    reply->finished = true;
    if (reply->parser)
        reply->parser->finish(reply->state, cut);
    writer_finish(&reply->writer);
}

/* Returns whether the spelling of a marker or a special token is a stop string, which the message then records. */
static bool match_stop(struct reply *reply, struct str spelling)
{
    const struct reply_rules *rules = &reply->writer.rules;
    for (size_t i = 0; i < rules->stop_count; i++) {
        if (str_equal(rules->stops[i], spelling)) {
            reply->writer.message->stop = rules->stops[i];
            return true;
        }
    }
    return false;
}

/* The marker that the text starts with, or if `more` is to come may turn out to. MARKER_COUNT for none. */
static enum marker marker_at(const struct reply *reply, struct str text, bool more)
{
    const struct chat_format *format = &reply->writer.rules.format;
    unsigned expected = reply->parser->expects(reply->state) & format->markers & ~format->special;
    for (; expected; expected &= expected - 1) {
        enum marker marker = __builtin_ctz(expected);
        struct str spelling = marker_spelling(format, marker);
        if ((more || text.size >= spelling.size) && memcmp(text.at, spelling.at, MIN(text.size, spelling.size)) == 0)
            return marker;
    }
    return MARKER_COUNT;
}

/* Gives the parser what the text starts with, and returns its size: 0 if it is too soon to say what that is. */
static size_t parse_one(struct reply *reply, struct str text, bool more)
{
    enum marker marker = marker_at(reply, text, more);
    if (marker == MARKER_COUNT) {
        size_t size = special_size(text);
        if (size == 0)
            unicode_next(text, &size);
        reply->parser->character(reply->state, (struct str){ text.at, size });
        return size;
    }
    struct str spelling = marker_spelling(&reply->writer.rules.format, marker);
    if (text.size < spelling.size)
        return 0;
    if (match_stop(reply, spelling))
        finish(reply, false);
    else
        reply->parser->marker(reply->state, marker);
    return spelling.size;
}

static void drop_start(struct buf *buf, size_t size)
{
    buf->size -= size;
    if (buf->size > 0)
        memmove(buf->at, buf->at + size, buf->size);
}

static void parse(struct reply *reply, bool more)
{
    struct buf *text = &reply->text;
    drop_start(&reply->unfinished, unicode_repair(buf_str(&reply->unfinished), more, text));
    size_t used = 0;
    if (!reply->parser) {
        writer_add_verbatim(&reply->writer, buf_str(text));
        used = text->size;
    }
    for (size_t size = 1; size > 0 && used < text->size && !is_over(reply); used += size)
        size = parse_one(reply, (struct str){ text->at + used, text->size - used }, more);
    drop_start(text, used);
}

bool reply_add(struct reply *reply, struct str piece)
{
    if (!is_over(reply)) {
        buf_add(&reply->unfinished, piece);
        parse(reply, true);
    }
    return is_over(reply);
}

static bool has_token(const char *delimiter, void *token)
{
    return strstr(delimiter, token);
}

/* A special token that is part of one of the model's own delimiters joins the text. Any other has none. */
static void add_bracketed(struct reply *reply, struct str spelling)
{
    AUTO_FREE char *token = xformat(SPECIAL_BEGIN "%.*s" SPECIAL_END, STR_ARGS(spelling));
    if (!reply->parser || !chat_format_any_delimiter(&reply->writer.rules.format, has_token, token))
        return;
    drop_start(&reply->unfinished, unicode_repair(buf_str(&reply->unfinished), false, &reply->text));
    buf_add(&reply->text, str_of(token));
    parse(reply, true);
}

bool reply_add_special(struct reply *reply, struct str spelling)
{
    const struct reply_rules *rules = &reply->writer.rules;
    if (match_stop(reply, spelling) || (rules->start == REPLY_IN_INFILL && !rules->endless))
        reply_finish(reply, false);
    for (enum marker marker = 0; marker < MARKER_COUNT && !is_over(reply); marker++) {
        if (!(rules->format.markers & MARKER_BIT(marker)) ||
            !str_equal(marker_spelling(&rules->format, marker), spelling))
            continue;
        parse(reply, false);
        if (!is_over(reply) && reply->parser->expects(reply->state) & MARKER_BIT(marker))
            reply->parser->marker(reply->state, marker);
        return is_over(reply);
    }
    if (!is_over(reply))
        add_bracketed(reply, spelling);
    return is_over(reply);
}

void reply_finish(struct reply *reply, bool cut)
{
    if (!is_over(reply))
        parse(reply, false);
    finish(reply, cut);
}
