/* ptx.cuh: the host's versions of the wrappers in kernels/cuda/runtime/ptx.cuh, which says what each does. */
#pragma once

#include "tests/cuda-emu/threads.h"

#define DEVICE static __device__ __forceinline__

#define KERNEL_ENTRY(...) ((const void *)&emu::entry<__VA_ARGS__>)

namespace emu
{

template <typename Argument> Argument argument_of(void (*kernel)(Argument));

template <auto KERNEL> void invoke(const void *argument)
{
    KERNEL(*(const decltype(argument_of(KERNEL)) *)argument);
}

template <auto KERNEL> const char *signature()
{
    return __PRETTY_FUNCTION__;
}

template <auto KERNEL>
constexpr Entry entry = { Entry::MAGIC, invoke<KERNEL>, signature<KERNEL>, sizeof(argument_of(KERNEL)) };

EMU_INLINE void mma(SyncPoint sync_point, int line, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    unsigned lane = running->lane;
    for (int i = 0; i < 4; i++)
        warp.fragments.a[lane][i] = a[i];
    warp.fragments.b[lane][0] = b0;
    warp.fragments.b[lane][1] = b1;
    memcpy(warp.fragments.c[lane], c, sizeof c);
    lane = arrive(sync_point, line, WHOLE_WARP);
    memcpy(c, warp.fragments.c[lane], sizeof c);
}

EMU_INLINE void load(SyncPoint sync_point, int line, uint32_t (&out)[4], const void *row)
{
    warp.rows[running->lane] = (const uint16_t *)row;
    memcpy(out, warp.fragments.a[arrive(sync_point, line, WHOLE_WARP)], sizeof out);
}

} // namespace emu

DEVICE uint8_t *shared_memory()
{
    return emu::shared_start;
}

DEVICE uint8_t *shared_memory_in_register()
{
    return emu::shared_start;
}

DEVICE void allow_next_launch()
{
}

DEVICE void await_earlier_launches()
{
    emu::running->awaited = true;
}

DEVICE void prefetch_line(const void *from)
{
    (void)*(const volatile uint8_t *)from;
}

DEVICE void prefetch_l2(const void *from, uint32_t size)
{
    if (((uintptr_t)from | size) % 16)
        emu::fault(cudaErrorMisalignedAddress, "a prefetch of %u bytes at %p", size, from);
    if (size)
        prefetch_line((const uint8_t *)from + size - 1);
}

DEVICE void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line = __builtin_LINE())
{
    emu::mma(emu::MMA_BF16, line, c, a, b0, b1);
}

DEVICE void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line = __builtin_LINE())
{
    emu::mma(emu::MMA_F16, line, c, a, b0, b1);
}

DEVICE void load_matrices(uint32_t (&out)[4], const void *row, int line = __builtin_LINE())
{
    emu::load(emu::LOAD, line, out, row);
}

DEVICE void load_matrices_transposed(uint32_t (&out)[4], const void *row, int line = __builtin_LINE())
{
    emu::load(emu::LOAD_TRANSPOSED, line, out, row);
}

DEVICE void copy_async(void *to, const void *from, bool wanted = true)
{
    emu::start_copy(to, from, wanted);
}

DEVICE void copies_commit()
{
    emu::commit_copies();
}

template <int PENDING> DEVICE void copies_wait()
{
    emu::await_copies(PENDING);
}

DEVICE uint32_t pack_bf16(float low, float high)
{
    return host_ptx::pack_bf16(low, high);
}

DEVICE uint32_t pack_f16(float low, float high)
{
    return host_ptx::pack_f16(low, high);
}

DEVICE float widen_f16(uint16_t bits)
{
    return host_ptx::widen_f16(bits);
}

DEVICE uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c)
{
    return host_ptx::fma_bf16(a, b, c);
}

DEVICE uint32_t and_xor(uint32_t word, uint32_t mask, uint32_t bits)
{
    return (word & mask) ^ bits;
}
