/* faults.cc: how the card ends when a kernel breaks a rule. */
#include "card.h"
#include "sanitizer.h"

#include <initializer_list>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace emu
{

static bool is_card;

/* This avoids _exit(), in which ThreadSanitizer sleeps for a second. */
void leave(int status)
{
    for (;;)
        syscall(SYS_exit_group, status);
}

void fault(cudaError_t error, const char *format, ...)
{
    char place[512], cause[512];
    describe_place(place, sizeof place);
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    dprintf(STDERR_FILENO, "cuda-emu: %s: %s\n", place, cause);
    leave(error - EXIT_TO_ERROR);
}

#ifdef EMU_ADDRESS_SANITIZER

/* AddressSanitizer's own report of a signal gives the source line, so no handler is installed. */
void catch_faults()
{
    is_card = true;
    __sanitizer_set_death_callback([] { fault(cudaErrorIllegalAddress, "illegal address; see above"); });
}

#else

static void on_signal(int number, siginfo_t *info, void * /* context */)
{
    if (number != SIGSEGV && number != SIGBUS)
        fault(cudaErrorLaunchFailure, "trap, failed assertion or division by zero (signal %d)", number);
    fault(cudaErrorIllegalAddress, "illegal address %p, %s", info->si_addr,
          on_device(info->si_addr) ? "outside every allocation, or freed" : "which is not the device's");
}

void catch_faults()
{
    is_card = true;
    static char spare[1 << 16];
    stack_t stack = { spare, 0, sizeof spare };
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT })
        sigaction(number, &action, nullptr);
}

#endif

// NOLINTBEGIN(bugprone-reserved-identifier)

struct SourcePlace {
    const char *file;
    uint32_t line, column;
};

/* What -fsanitize=alignment calls, unless a sanitizer's library is there to answer. */
extern "C" __attribute__((weak)) void __ubsan_handle_type_mismatch_v1_abort(const SourcePlace *place, void *pointer)
{
    fault(cudaErrorMisalignedAddress, "misaligned address %p at %s:%u", pointer, place->file, place->line);
}

extern "C" __attribute__((weak)) void __ubsan_get_current_report_data(const char **kind, const char **message,
                                                                      const char **file, unsigned *line,
                                                                      unsigned *column, char **address);

/* The sanitizer's library calls this after a report, in either process. */
extern "C" void __ubsan_on_report()
{
    if (!is_card)
        return;
    const char *kind, *message;
    SourcePlace place;
    char *address;
    __ubsan_get_current_report_data(&kind, &message, &place.file, &place.line, &place.column, &address);
    fault(strstr(kind, "misaligned") ? cudaErrorMisalignedAddress : cudaErrorLaunchFailure,
          "%s: runtime error: %s at %s:%u", kind, message, place.file, place.line);
}

// NOLINTEND(bugprone-reserved-identifier)

} // namespace emu
