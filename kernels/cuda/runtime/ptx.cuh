/* ptx.cuh: all the inline PTX, and all that only nvcc understands. The emulator replaces this file.
 *
 * In a fragment of mma.m16n8k16, lane 4 g + t holds pairs of 16-bit values, the first in the low half:
 *
 *   a[0]        row g, columns 2t and 2t + 1    b[0]        rows 2t and 2t + 1, column g
 *   a[1]        row g + 8, the same columns     b[1]        rows 2t + 8 and 2t + 9
 *   a[2], a[3]  those, 8 columns on             c[0], c[1]  row g, columns 2t and 2t + 1
 *                                               c[2], c[3]  row g + 8
 */
#pragma once

#include <stdint.h>

#define DEVICE static __device__ __forceinline__

/* For a `struct kernel`. */
#define KERNEL_ENTRY(...) ((const void *)(__VA_ARGS__))

/* The block's dynamic shared memory, aligned to 128 bytes. Kernels declare no static shared memory. */
DEVICE uint8_t *shared_memory()
{
    extern __shared__ __align__(128) uint8_t shared_bytes[];
    return shared_bytes;
}

/* The same, for a whole warp to call once. The shuffle keeps the address in a register, where from sm_90 on the
 * compiler would rather read a slow special register again in every turn of a loop. */
DEVICE uint8_t *shared_memory_in_register()
{
    return (uint8_t *)__cvta_shared_to_generic(
        __shfl_sync(~0u, (uint32_t)__cvta_generic_to_shared(shared_memory()), 0));
}

/* Programmatic dependent launch, from sm_90 on. The next launch may begin once every block of this one has allowed it
 * or has ended. Until a thread has awaited the earlier launches, it may write only shared memory, and read only weights
 * and graph inputs. Every thread must await them, or the next launch could not rely on their having ended. And no
 * __ldg() may read what they wrote, since the compiler is free to move such a load above the wait. */

DEVICE void allow_next_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_earlier_launches()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* From sm_90 on, starts to read bytes into L2. The address and the size are multiples of 16. */
DEVICE void prefetch_l2(const void *from, uint32_t size)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(from)), "r"(size));
#endif
}

/* Starts to read the cache line at any address into L2. */
DEVICE void prefetch_line(const void *from)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

/* c += a b, by the whole warp. */
DEVICE void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Four 8 x 8 matrices of 16-bit values. Lane 8 m + r points to row r of matrix m: 16 aligned bytes of shared memory.
 * Lane 4 g + t gets, of each, columns 2t and 2t + 1 of row g; or, transposed, rows 2t and 2t + 1 of column g. */
DEVICE void load_matrices(uint32_t (&out)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t (&out)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Starts to copy 16 aligned bytes from global to shared memory, bypassing L1. If they are not `wanted`, it writes zeros
 * and reads nothing, but `from` must still be a valid address. */
DEVICE void copy_async(void *to, const void *from, bool wanted = true)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(wanted ? 16 : 0)
                 : "memory");
}

/* Closes a group of the thread's copies since the last commit. The group may be empty. */
DEVICE void copies_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all the thread's groups but the latest PENDING. Other threads see the bytes after a barrier. */
template <int PENDING> DEVICE void copies_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* Rounds to the nearest, with ties to even. */
DEVICE uint32_t pack_bf16(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Rounds as pack_bf16() does. A value that is too large becomes infinite. */
DEVICE uint32_t pack_f16(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float widen_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* a * b + c on pairs of BF16, rounded once. Subnormals are kept. */
DEVICE uint32_t fma_bf16(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

/* (word & mask) ^ bits. The compiler makes two instructions of that expression if both are constants. */
DEVICE uint32_t and_xor(uint32_t word, uint32_t mask, uint32_t bits)
{
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}
