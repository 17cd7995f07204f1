/* fiber.h: stacks that take turns on one thread. Fibers never end. */
#pragma once

#include <stddef.h>
#include <ucontext.h>

#define EMU_INLINE inline __attribute__((always_inline))

namespace emu
{

/* A zeroed one stands for the thread's own stack. */
struct Fiber {
    void *stack_pointer, *frame_pointer, *resume_at;
    const void *stack;
    size_t stack_size;
#ifndef __x86_64__
    ucontext_t context;
#endif
};

void fiber_make(Fiber *fiber, void (*body)());
void fiber_started(); /* the first thing that a body calls */

/* Inline, so that only live registers are saved and each place has its own jump for the processor to predict. */
EMU_INLINE void fiber_jump(Fiber *from, Fiber *to)
{
#ifdef __x86_64__
    asm volatile("lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
                 "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
                   "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
                   "xmm14", "xmm15", "memory", "cc");
#else
    swapcontext(&from->context, &to->context);
#endif
}

#ifdef EMU_ADDRESS_SANITIZER
void fiber_switch(Fiber *from, Fiber *to);
#else
EMU_INLINE void fiber_switch(Fiber *from, Fiber *to)
{
    fiber_jump(from, to);
}
#endif

} // namespace emu
