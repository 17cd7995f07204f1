#include "client/term/interrupt.h"

#include <signal.h>
#include <time.h>

static volatile sig_atomic_t pending;

static void on_interrupt(int number)
{
    pending = number;
}

void interrupt_catch(void)
{
    /* A shell makes its background jobs ignore Ctrl-C, which is respected. Without SA_RESTART a blocked write returns
     * too. */
    struct sigaction before;
    if (sigaction(SIGINT, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_interrupt }, NULL);
}

bool interrupted(void)
{
    return pending;
}

void interrupt_clear(void)
{
    pending = 0;
}

bool wait_for_fd(int fd, short events, int ms)
{
    /* The signal is blocked between the test and the wait, where it would be missed. */
    sigset_t held, usual;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigprocmask(SIG_BLOCK, &held, &usual);
    struct timespec limit = { ms / 1000, ms % 1000 * 1000000L };
    bool ready = !pending && ppoll(&(struct pollfd){ fd, events }, 1, ms < 0 ? NULL : &limit, &usual) > 0;
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return ready && !pending;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
