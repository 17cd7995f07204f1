/* The input is lines: up to three stop strings, and then one for each token. */
#include "text/parse/stops.h"
#include "text/unicode.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct str take_line(struct str *rest)
{
    const char *end = memchr(rest->at, '\n', rest->size);
    struct str line = { rest->at, end ? (size_t)(end - rest->at) : rest->size };
    size_t used = line.size + (end != NULL);
    *rest = (struct str){ rest->at + used, rest->size - used };
    return line;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str rest = { (const char *)data, size }, stops[3] = { 0 };
    size_t count = 0;
    for (size_t i = 0; i < COUNT(stops); i++) {
        struct str line = take_line(&rest);
        if (line.size > 0 && str_valid_utf8(line) == line.size)
            stops[count++] = line;
    }

    struct stop_filter *filter = stop_filter_new(stops, count);
    AUTO_BUF struct buf bytes = { 0 };
    for (size_t released = 0; rest.size > 0; released = stop_filter_text(filter).size) {
        struct str piece = take_line(&rest);
        buf_add(&bytes, piece);
        stop_filter_add(filter, piece);
        assert(stop_filter_text(filter).size >= released);
    }
    stop_filter_finish(filter);

    /* However it was cut, the text is that of all the bytes, up to a stop string, and holds none. */
    AUTO_BUF struct buf whole = { 0 };
    unicode_repair(buf_str(&bytes), false, &whole);
    struct str text = stop_filter_text(filter), all = buf_str(&whole);
    assert(str_valid_utf8(text) == text.size && text.size <= all.size && memcmp(text.at, all.at, text.size) == 0);
    bool explained = text.size == all.size;
    for (size_t i = 0; i < count; i++) {
        assert(!memmem(text.at, text.size, stops[i].at, stops[i].size));
        explained |= str_equal((struct str){ all.at + text.size, MIN(stops[i].size, all.size - text.size) }, stops[i]);
    }
    assert(explained);
    stop_filter_free(filter);
    return 0;
}
