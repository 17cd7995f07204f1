#include "client/term/console.h"

#include "client/term/display.h"
#include "client/term/interrupt.h"
#include "client/term/json_print.h"
#include "client/term/wrap.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static struct {
    bool terminal;     /* stdout is a terminal */
    bool shared;       /* stdout and stderr lead to the same place */
    bool line_is_open; /* stdout's last line has no newline yet */
    bool status_shown;
    bool thinking; /* stderr's last output was reasoning */
    struct wrap prose, thought;
    int error; /* the errno that ended stdout */
} console;

void console_open(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    struct stat out, err;
    console.terminal = isatty(STDOUT_FILENO);
    console.shared = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
                     out.st_ino == err.st_ino;
}

int console_close(int status)
{
    console_clear_status();
    if (status || !console.error || console.error == EPIPE)
        return status;
    return console.error == EINTR ? STATUS_INTERRUPTED
                                  : failure("cannot write to standard output: %s", strerror(console.error));
}

/* Returns 0 or an errno, which is EINTR after Ctrl-C. */
static int write_all(int fd, const char *text, size_t size)
{
    while (size > 0) {
        ssize_t written = write(fd, text, size);
        if (written < 0 && errno != EINTR && errno != EAGAIN)
            return errno;
        text += MAX(written, 0);
        size -= (size_t)MAX(written, 0);
        if (size > 0 && !wait_for_fd(fd, POLLOUT, -1) && interrupted())
            return EINTR;
    }
    return 0;
}

static void write_stderr(const char *text)
{
    write_all(STDERR_FILENO, text, strlen(text));
}

static void write_result(const char *text, size_t size)
{
    if (console.error || size == 0)
        return;
    console_clear_status();
    console_end_reasoning();
    int error = write_all(STDOUT_FILENO, text, size);
    console.error = error == EINTR && console.terminal ? 0 : error; /* a chat goes on after Ctrl-C */
    console.line_is_open = error || text[size - 1] != '\n';
}

void console_write(const char *text, size_t size)
{
    AUTO_FREE char *safe = console.terminal ? display_safe(text, size) : NULL;
    write_result(safe ? safe : text, safe ? strlen(safe) : size);
}

static char *prose_for(int fd, struct wrap *wrap, const char *text, size_t size)
{
    AUTO_FREE char *safe = display_safe(text, size);
    return console_is_screen(fd) ? wrap_text(wrap, safe, console_width(fd)) : TAKE(safe);
}

void console_write_prose(const char *text, size_t size)
{
    AUTO_FREE char *prose = console.terminal ? prose_for(STDOUT_FILENO, &console.prose, text, size) : NULL;
    write_result(prose ? prose : text, prose ? strlen(prose) : size);
}

void console_write_reasoning(const char *text, size_t size)
{
    console_clear_status();
    if (console.shared)
        console_end_line(true);
    console.thinking = true;
    /* Each piece resets the dimming, so that the terminal is left normal however moe ends. */
    const char *no_color = getenv("NO_COLOR");
    bool dims = console_is_screen(STDERR_FILENO) && !(no_color && *no_color);
    AUTO_FREE char *prose = prose_for(STDERR_FILENO, &console.thought, text, size);
    AUTO_FREE char *styled = xformat("%s%s%s", dims ? "\033[2m" : "", prose, dims ? "\033[22m" : "");
    write_stderr(styled);
}

void console_end_reasoning(void)
{
    if (console.thinking)
        write_stderr("\n\n");
    console.thinking = false;
    console.thought = (struct wrap){ 0 };
}

void console_print(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *text = xvformat(fmt, args);
    va_end(args);
    console_write(text, strlen(text));
}

void console_json(struct json_object *value)
{
    console_print("%s\n", json_print_indented(value));
}

void console_end_line(bool always)
{
    if (console.line_is_open && (always || console.terminal))
        console_write("\n", 1);
    console.prose = (struct wrap){ 0 };
}

bool console_is_broken(void)
{
    return console.error != 0;
}

void console_line(const char *prefix, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *text = xvformat(fmt, args);
    va_end(args);
    AUTO_FREE char *line = xformat("%s%s\n", prefix, text);
    AUTO_FREE char *prose = prose_for(STDERR_FILENO, &(struct wrap){ 0 }, line, strlen(line));
    console_clear_status();
    console_end_reasoning();
    console_end_line(console.shared);
    write_stderr(prose);
}

bool console_is_screen(int fd)
{
    const char *kind = getenv("TERM");
    return isatty(fd) && !(kind && text_equal(kind, "dumb"));
}

int console_width(int fd)
{
    struct winsize size;
    bool known = ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    return (known ? size.ws_col : 80) - 1; /* some terminals wrap as soon as the last column is filled */
}

void console_status(const char *fmt, ...)
{
    if (!console_is_screen(STDERR_FILENO))
        return;
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *text = xvformat(fmt, args);
    va_end(args);
    AUTO_FREE char *fitted = display_fit(text, console_width(STDERR_FILENO));
    /* The cursor waits at the start, since the terminal's echo of a key at the end would wrap the line. */
    AUTO_FREE char *line = xformat("\r%s\033[K\r", fitted);
    write_stderr(line);
    console.status_shown = true;
}

void console_clear_status(void)
{
    if (console.status_shown)
        write_stderr("\r\033[K");
    console.status_shown = false;
}
