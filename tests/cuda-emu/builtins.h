/* builtins.h: what nvcc provides to every .cu file. It is included ahead of each. */
#pragma once

#include "threads.h"
#include "vectors.h"

#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier)

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx (static_cast<const uint3 &>(emu::running->index))

/* Barriers and warps */

EMU_INLINE void __syncthreads(int line = __builtin_LINE())
{
    emu::arrive(emu::BARRIER, line, emu::WHOLE_WARP);
}

/* The lanes may be at different calls of __syncwarp(). */
EMU_INLINE void __syncwarp(unsigned mask = emu::WHOLE_WARP)
{
    emu::arrive(emu::SYNC_WARP, 0, mask);
}

EMU_INLINE void __threadfence()
{
}

namespace emu
{

template <typename T> using Promoted = decltype(+T());

template <typename T> EMU_INLINE T shuffle(unsigned mask, T value, unsigned source, int line)
{
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    warp.values[running->lane] = host_ptx::bits_as<Bits>(value);
    warp.sources[running->lane] = source;
    return host_ptx::bits_as<T>((Bits)warp.results[arrive(SHUFFLE, line, mask)]);
}

template <typename T> EMU_INLINE T reduce(unsigned mask, T value, int64_t (*combine)(int64_t, int64_t), int line)
{
    static_assert(std::is_same_v<T, int> || std::is_same_v<T, unsigned>);
    warp.values[running->lane] = (int64_t)value;
    warp.combiners[running->lane] = combine;
    return (T)warp.results[arrive(REDUCE, line, mask)];
}

/* For instructions that reach global memory only. */
template <typename T> EMU_INLINE T load_global(const T *from)
{
    if (!on_device(from))
        fault(cudaErrorIllegalAddress, "a global load from %p, which is not the device's", (const void *)from);
    return *from;
}

} // namespace emu

/* A warp is cut into runs of `width` lanes. A lane whose source is out of range keeps its own value. */
template <typename T>
EMU_INLINE emu::Promoted<T> __shfl_sync(unsigned mask, T value, int source, int width = 32, int line = __builtin_LINE())
{
    return emu::shuffle(mask, +value, (emu::running->lane & -width) | (source & (width - 1)), line);
}

template <typename T>
EMU_INLINE emu::Promoted<T> __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32,
                                            int line = __builtin_LINE())
{
    unsigned lane = emu::running->lane, source = lane ^ (bits & 31);
    return emu::shuffle(mask, +value, source <= (lane | (width - 1)) ? source : lane, line);
}

template <typename T>
EMU_INLINE emu::Promoted<T> __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32,
                                           int line = __builtin_LINE())
{
    unsigned lane = emu::running->lane;
    return emu::shuffle(mask, +value, lane % width >= by % 32 ? lane - by % 32 : lane, line);
}

template <typename T>
EMU_INLINE emu::Promoted<T> __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32,
                                             int line = __builtin_LINE())
{
    unsigned lane = emu::running->lane;
    return emu::shuffle(mask, +value, lane % width + by % 32 < (unsigned)width ? lane + by % 32 : lane, line);
}

EMU_INLINE unsigned __ballot_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    emu::warp.values[emu::running->lane] = vote;
    return emu::warp.results[emu::arrive(emu::BALLOT, line, mask)];
}

EMU_INLINE int __any_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    return __ballot_sync(mask, vote, line) != 0;
}

EMU_INLINE int __all_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    return __ballot_sync(mask, vote, line) == mask;
}

template <typename T> EMU_INLINE T __reduce_add_sync(unsigned mask, T value, int line = __builtin_LINE())
{
    auto sum = [](int64_t a, int64_t b) { return a + b; };
    return emu::reduce(mask, value, sum, line);
}

template <typename T> EMU_INLINE T __reduce_max_sync(unsigned mask, T value, int line = __builtin_LINE())
{
    auto greater = [](int64_t a, int64_t b) { return a > b ? a : b; };
    return emu::reduce(mask, value, greater, line);
}

template <typename T> EMU_INLINE T __reduce_min_sync(unsigned mask, T value, int line = __builtin_LINE())
{
    auto lesser = [](int64_t a, int64_t b) { return a < b ? a : b; };
    return emu::reduce(mask, value, lesser, line);
}

/* Numbers */

template <typename A, typename B> EMU_INLINE auto min(A a, B b)
{
    using Both = decltype(a + b);
    if constexpr (std::is_floating_point_v<Both>)
        return (Both)a < (Both)b || __builtin_isnan((Both)b) ? (Both)a : (Both)b;
    else
        return (Both)a < (Both)b ? (Both)a : (Both)b;
}

template <typename A, typename B> EMU_INLINE auto max(A a, B b)
{
    using Both = decltype(a + b);
    if constexpr (std::is_floating_point_v<Both>)
        return (Both)a > (Both)b || __builtin_isnan((Both)b) ? (Both)a : (Both)b;
    else
        return (Both)a > (Both)b ? (Both)a : (Both)b;
}

#define __float_as_uint(value) host_ptx::bits_as<unsigned, float>(value)
#define __float_as_int(value) host_ptx::bits_as<int, float>(value)
#define __uint_as_float(bits) host_ptx::bits_as<float, unsigned>(bits)
#define __int_as_float(bits) host_ptx::bits_as<float, int>(bits)

/* The C library has taken these names, and defines no such functions. */
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)

/* The card multiplies by a reciprocal, which is flushed to zero if it is too small. */
EMU_INLINE float __fdividef(float x, float y)
{
    return fabsf(y) > 0x1p126F ? x * copysignf(0, y) : x / y;
}

EMU_INLINE float rsqrtf(float x)
{
    return 1 / sqrtf(x);
}

EMU_INLINE int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

EMU_INLINE int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

EMU_INLINE int __clz(int bits)
{
    return bits ? __builtin_clz(bits) : 32;
}

/* Only three bits of each selector count. The fourth, with which prmt spreads a sign, is masked by the intrinsic. */
EMU_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    uint64_t bytes = uint64_t{ high } << 32 | low;
    auto pick = [=](int i) { return (unsigned)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

/* Memory */

#define __ldg(from) emu::load_global(from)
#define __ldcg(from) emu::load_global(from)
#define __ldcs(from) emu::load_global(from)

template <typename T> EMU_INLINE T atomicAdd(T *to, std::common_type_t<T> value)
{
    T old = *to;
    __builtin_add_overflow(old, value, to);
    return old;
}

/* It flushes a subnormal sum to zero. */
EMU_INLINE float atomicAdd(float *to, float value)
{
    float old = *to, sum = old + value;
    *to = fabsf(sum) < 0x1p-126F ? copysignf(0, sum) : sum;
    return old;
}

template <typename T> EMU_INLINE T atomicMax(T *to, std::common_type_t<T> value)
{
    T old = *to;
    *to = max(old, value);
    return old;
}

template <typename T> EMU_INLINE T atomicMin(T *to, std::common_type_t<T> value)
{
    T old = *to;
    *to = min(old, value);
    return old;
}

// NOLINTEND(bugprone-reserved-identifier)
