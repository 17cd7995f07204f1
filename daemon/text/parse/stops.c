/* Bytes are first repaired into text. Each stop string then follows that text with Knuth, Morris and Pratt's
 * automaton, whose state is just how much of the text's end must be held back. */
#include "text/parse/stops.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

struct stop {
    struct str text;
    size_t *border; /* [n]: the longest start of the text, shorter than n, that also ends its first n bytes */
    size_t matched; /* how many of its bytes the text now ends with */
};

struct stop_filter {
    struct arena arena; /* holds the stops */
    struct stop *stops;
    size_t stop_count;
    struct buf unfinished; /* the start of a character */
    struct buf text;
    size_t released;
    bool stopped;
    size_t match; /* the index of the stop string that ended the text */
};

static size_t advance(const struct stop *stop, size_t matched, char byte)
{
    while (matched > 0 && stop->text.at[matched] != byte)
        matched = stop->border[matched];
    return matched + (stop->text.at[matched] == byte);
}

struct stop_filter *stop_filter_new(const struct str *stops, size_t count)
{
    struct stop_filter *filter = xcalloc(1, sizeof *filter);
    filter->stops = arena_alloc(&filter->arena, count, sizeof *filter->stops);
    filter->stop_count = count;
    for (size_t i = 0; i < count; i++) {
        struct stop *stop = &filter->stops[i];
        stop->text = (struct str){ arena_strndup(&filter->arena, stops[i].at, stops[i].size), stops[i].size };
        stop->border = arena_alloc(&filter->arena, stop->text.size, sizeof *stop->border);
        for (size_t n = 2; n < stop->text.size; n++)
            stop->border[n] = advance(stop, stop->border[n - 1], stop->text.at[n - 1]);
    }
    return filter;
}

void stop_filter_free(struct stop_filter *filter)
{
    if (!filter)
        return;
    arena_done(&filter->arena);
    buf_done(&filter->unfinished);
    buf_done(&filter->text);
    free(filter);
}

/* Reads the text from `at` on. Returns where the stop's first match starts, or SIZE_MAX. */
static size_t follow(struct stop *stop, const struct buf *text, size_t at)
{
    while (at < text->size) {
        stop->matched = advance(stop, stop->matched, text->at[at++]);
        if (stop->matched == stop->text.size)
            return at - stop->matched;
    }
    return SIZE_MAX;
}

static void release(struct stop_filter *filter, bool more)
{
    struct buf *bytes = &filter->unfinished;
    size_t seen = filter->text.size;
    size_t used = unicode_repair(buf_str(bytes), more, &filter->text);
    bytes->size -= used;
    if (bytes->size > 0)
        memmove(bytes->at, bytes->at + used, bytes->size);

    size_t earliest = SIZE_MAX, held = 0;
    for (size_t i = 0; i < filter->stop_count; i++) {
        size_t start = follow(&filter->stops[i], &filter->text, seen);
        if (start < earliest)
            filter->match = i;
        earliest = MIN(earliest, start);
        held = MAX(held, filter->stops[i].matched);
    }
    filter->stopped = earliest != SIZE_MAX;
    filter->released = filter->stopped ? earliest : filter->text.size - (more ? held : 0);
}

bool stop_filter_add(struct stop_filter *filter, struct str piece)
{
    if (!filter->stopped) {
        buf_add(&filter->unfinished, piece);
        release(filter, true);
    }
    return filter->stopped;
}

void stop_filter_finish(struct stop_filter *filter)
{
    if (!filter->stopped)
        release(filter, false);
}

size_t stop_filter_match(const struct stop_filter *filter)
{
    return filter->stopped ? filter->match : SIZE_MAX;
}

struct str stop_filter_text(const struct stop_filter *filter)
{
    return (struct str){ buf_str(&filter->text).at, filter->released };
}
