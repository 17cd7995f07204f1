/* Bytes are first repaired into text. Each stop string then follows that text with Knuth, Morris and Pratt's
 * automaton, whose state is just how much of the text's end must be held back. */
#include "text/reply.h"

#include "base/mem.h"
#include "text/unicode.h"

struct stop {
    struct str text;
    size_t *border; /* [n]: the longest start of the text, shorter than n, that also ends its first n bytes */
    size_t matched; /* how many of its bytes the reply now ends with */
};

struct reply {
    struct arena arena; /* holds the stops */
    struct stop *stops;
    size_t stop_count;
    struct buf unfinished; /* the start of a character */
    struct buf text;
    size_t released;
    bool stopped;
};

static size_t advance(const struct stop *stop, size_t matched, char byte)
{
    while (matched > 0 && stop->text.at[matched] != byte)
        matched = stop->border[matched];
    return matched + (stop->text.at[matched] == byte);
}

struct reply *reply_new(const struct str *stops, size_t count)
{
    struct reply *reply = xcalloc(1, sizeof *reply);
    reply->stops = arena_alloc(&reply->arena, count, sizeof *reply->stops);
    reply->stop_count = count;
    for (size_t i = 0; i < count; i++) {
        struct stop *stop = &reply->stops[i];
        stop->text = (struct str){ arena_strndup(&reply->arena, stops[i].at, stops[i].size), stops[i].size };
        stop->border = arena_alloc(&reply->arena, stop->text.size, sizeof *stop->border);
        for (size_t n = 2; n < stop->text.size; n++)
            stop->border[n] = advance(stop, stop->border[n - 1], stop->text.at[n - 1]);
    }
    return reply;
}

void reply_free(struct reply *reply)
{
    if (!reply)
        return;
    arena_done(&reply->arena);
    buf_done(&reply->unfinished);
    buf_done(&reply->text);
    free(reply);
}

/* Reads the text from `at` on. Returns where the stop's first match starts, or SIZE_MAX. */
static size_t follow(struct stop *stop, struct str text, size_t at)
{
    while (at < text.size) {
        stop->matched = advance(stop, stop->matched, text.at[at++]);
        if (stop->matched == stop->text.size)
            return at - stop->matched;
    }
    return SIZE_MAX;
}

static void release(struct reply *reply, bool more)
{
    struct buf *bytes = &reply->unfinished;
    size_t seen = reply->text.size;
    size_t used = unicode_repair(buf_str(bytes), more, &reply->text);
    bytes->size -= used;
    if (bytes->size > 0)
        memmove(bytes->at, bytes->at + used, bytes->size);

    size_t earliest = SIZE_MAX, held = 0;
    for (size_t i = 0; i < reply->stop_count; i++) {
        size_t start = follow(&reply->stops[i], buf_str(&reply->text), seen);
        earliest = MIN(earliest, start);
        held = MAX(held, reply->stops[i].matched);
    }
    reply->stopped = earliest != SIZE_MAX;
    reply->released = reply->stopped ? earliest : reply->text.size - (more ? held : 0);
}

bool reply_add(struct reply *reply, struct str piece)
{
    if (!reply->stopped) {
        buf_add(&reply->unfinished, piece);
        release(reply, true);
    }
    return reply->stopped;
}

void reply_finish(struct reply *reply)
{
    if (!reply->stopped)
        release(reply, false);
}

struct str reply_text(const struct reply *reply)
{
    return (struct str){ buf_str(&reply->text).at, reply->released };
}
