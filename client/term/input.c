#include "client/term/input.h"

#include "client/term/console.h"
#include "client/term/interrupt.h"

#include <errno.h>

char *input_fault(const char *text, size_t size)
{
    if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return xformat("is UTF-16, not UTF-8; convert it with `iconv -f UTF-16 -t UTF-8`");
    if (memchr(text, 0, size))
        return xformat("has NUL bytes, so it is binary or UTF-16; give UTF-8 text");

    size_t valid = str_valid_utf8((struct str){ text, size });
    if (valid == size)
        return NULL;
    return xformat("is not UTF-8: line %zu has the byte 0x%02X. If it is Latin-1, convert it with "
                   "`iconv -f LATIN1 -t UTF-8`",
                   str_line_at((struct str){ text, size }, valid), (uint8_t)text[valid]);
}

void input_clean(char *text)
{
    char *out = text;
    for (const char *at = str_without_bom(str_of(text)).at; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            *out++ = *at;
    if (out > text && out[-1] == '\n')
        out--;
    *out = 0;
}

int input_read_bytes(int fd, const char *name, struct buf *out)
{
    char chunk[1 << 16];
    while (out->size < WIRE_MAX_BYTES) {
        if (interrupted())
            return STATUS_INTERRUPTED;
        if (!wait_for_fd(fd, POLLIN, -1))
            continue;
        ssize_t got = read(fd, chunk, sizeof chunk);
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return failure("cannot read %s: %s", name, strerror(errno));
        buf_add(out, (struct str){ chunk, (size_t)MAX(got, 0) });
        if (got == 0)
            return 0;
    }
    return failure("%s has %d MiB or more, which is too much for a request; shorten it", name, WIRE_MAX_BYTES >> 20);
}

int input_read(int fd, const char *name, char **ret)
{
    AUTO_BUF struct buf text = { 0 };
    int status = input_read_bytes(fd, name, &text);
    if (status)
        return status;
    AUTO_FREE char *fault = input_fault(text.at, text.size);
    if (fault)
        return failure("%s %s", name, fault);
    input_clean(text.at);
    *ret = TAKE(text.at);
    return 0;
}
