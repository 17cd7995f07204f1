/* fiber.cc: makes fibers, and tells AddressSanitizer when they switch. */
#include "fiber.h"

#include "card.h"
#include "sanitizer.h"

#include <sys/mman.h>

namespace emu
{

void fiber_make(Fiber *fiber, void (*body)())
{
    constexpr size_t STACK = 256 << 10, GUARD = 64 << 10;
    auto *stack = (char *)mmap(nullptr, GUARD + STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack + GUARD, STACK, PROT_READ | PROT_WRITE) < 0)
        fault(cudaErrorLaunchFailure, "the host has no memory for a stack");
    fiber->stack = stack + GUARD;
    fiber->stack_size = STACK;
#ifdef __x86_64__
    /* Stacks start at different offsets, or they would all share the same few sets of the cache. */
    static size_t made;
    fiber->stack_pointer = stack + GUARD + STACK - made++ % 32 * 384 - sizeof(void *);
    fiber->resume_at = (void *)body;
#else
    getcontext(&fiber->context);
    fiber->context.uc_stack.ss_sp = stack + GUARD;
    fiber->context.uc_stack.ss_size = STACK;
    makecontext(&fiber->context, body, 0);
#endif
}

#ifdef EMU_ADDRESS_SANITIZER

static Fiber *left; /* which learns here where its stack is, if that is the thread's own */

void fiber_started()
{
    __sanitizer_finish_switch_fiber(nullptr, &left->stack, &left->stack_size);
}

/* Not instrumented, since a frame that is would need a register that the jump does not keep. */
__attribute__((no_sanitize("address"))) void fiber_switch(Fiber *from, Fiber *to)
{
    void *fake_stack;
    left = from;
    __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_size);
    fiber_jump(from, to);
    __sanitizer_finish_switch_fiber(fake_stack, &left->stack, &left->stack_size);
}

#else

void fiber_started()
{
}

#endif

} // namespace emu
