#include "client/term/display.h"

#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <utf8proc.h>

enum { DELETE = 0x7f, LAST_C1 = 0x9f, PICTURES = 0x2400, PICTURE_OF_DELETE = 0x2421, REPLACEMENT = 0xfffd };

int32_t display_next(const char **at, const char *end)
{
    int32_t point;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)*at, end - *at, &point);
    *at += MAX(length, 1);
    return length > 0 ? point : REPLACEMENT;
}

static int32_t printable(int32_t point)
{
    if (point < ' ')
        return PICTURES + point;
    if (point == DELETE)
        return PICTURE_OF_DELETE;
    return point > DELETE && point <= LAST_C1 ? REPLACEMENT : point;
}

static char *sanitize(const char *text, size_t size, bool one_line)
{
    uint8_t *safe = xcalloc(size + 1, 3), *out = safe; /* at worst, each byte turns into three */
    for (const char *at = text, *end = text + size; at < end;) {
        int32_t point = display_next(&at, end);
        bool layout = !one_line && (point == '\n' || point == '\t');
        if (point != '\r')
            out += utf8proc_encode_char(layout ? point : printable(point), out);
    }
    return (char *)safe;
}

char *display_safe(const char *text, size_t size)
{
    return sanitize(text, size, false);
}

char *display_line(const char *text)
{
    return sanitize(text, strlen(text), true);
}

int display_width(const char *line)
{
    int width = 0;
    for (const char *end = line + strlen(line); line < end;)
        width += utf8proc_charwidth(display_next(&line, end));
    return width;
}

char *display_fit(const char *text, int width)
{
    AUTO_FREE char *line = display_line(text);
    if (display_width(line) <= width)
        return TAKE(line);
    const char *at = line, *kept = line, *end = line + strlen(line);
    for (int used = 0; at < end && (used += utf8proc_charwidth(display_next(&at, end))) < width;)
        kept = at;
    return xformat("%.*s%s", (int)(kept - line), line, width > 0 ? "…" : "");
}
