#include "client/term/tty.h"

#include "client/term/console.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <termios.h>

/* Signal handlers read this. */
static struct {
    struct termios original;
    int screen; /* -1 for a terminal that knows no escape sequences */
    atomic_bool resized, resumed;
} tty;

static void mark_pastes(bool on)
{
    const char *sequence = on ? "\033[?2004h" : "\033[?2004l";
    if (tty.screen >= 0 && write(tty.screen, sequence, strlen(sequence)) < 0)
        tty.screen = -1;
}

/* In the background the terminal belongs to the shell already, and touching it would suspend moe. */
static void restore(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;
    mark_pastes(false);
    tcsetattr(STDIN_FILENO, TCSANOW, &tty.original);
}

static void handle(int number, void (*handler)(int))
{
    struct sigaction before;
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART }, NULL);
}

/* Restores the terminal, and lets the signal take its default action. Only a suspension returns from that. */
static void on_leaving(int number)
{
    int saved_errno = errno;
    struct termios ours;
    tcgetattr(STDIN_FILENO, &ours);
    restore();
    handle(number, SIG_DFL);
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, number);
    sigprocmask(SIG_UNBLOCK, &own, NULL);
    raise(number);
    handle(number, on_leaving);
    tcsetattr(STDIN_FILENO, TCSANOW, &ours);
    mark_pastes(true);
    tty.resumed = true;
    errno = saved_errno;
}

static void on_resize(UNUSED int number)
{
    tty.resized = true;
}

static void handle_leaving(void (*handler)(int))
{
    static const int numbers[] = { SIGHUP, SIGQUIT, SIGTERM, SIGABRT, SIGTSTP };
    for (size_t i = 0; i < COUNT(numbers); i++)
        handle(numbers[i], handler);
}

void tty_save(int out)
{
    tcgetattr(STDIN_FILENO, &tty.original);
    tty.screen = console_is_screen(out) ? out : -1;
    handle_leaving(on_leaving);
    handle(SIGWINCH, on_resize);
    mark_pastes(true);
}

void tty_restore(void)
{
    restore();
    handle_leaving(SIG_DFL);
}

bool tty_was_resized(void)
{
    return atomic_exchange(&tty.resized, false);
}

bool tty_was_resumed(void)
{
    return atomic_exchange(&tty.resumed, false);
}
