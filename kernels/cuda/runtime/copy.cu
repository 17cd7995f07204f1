#include "kernels/cuda/runtime/copy.h"
#include "kernels/cuda/runtime/warp.cuh"

static constexpr int THREADS = 256;

/* A destination address always belongs to the same thread, so the later of two copies to it wins. The number of threads
 * must be a power of 2. */
DEVICE void copy_bytes(const copy_arguments &copy)
{
    size_t threads = (size_t)gridDim.x * THREADS, own = (size_t)blockIdx.x * THREADS + threadIdx.x;
    ptrdiff_t size = (ptrdiff_t)copy.size, skew = (ptrdiff_t)((uintptr_t)copy.to % COPY_PIECE);
    bool same_alignment = (ptrdiff_t)((uintptr_t)copy.from % COPY_PIECE) == skew;
    ptrdiff_t first = (ptrdiff_t)((own - (uintptr_t)copy.to / COPY_PIECE) & (threads - 1)) * COPY_PIECE - skew;
    for (ptrdiff_t at = first; at < size; at += (ptrdiff_t)threads * COPY_PIECE) {
        if (same_alignment && at >= 0 && at + COPY_PIECE <= size) {
            *reinterpret_cast<uint4 *>(copy.to + at) = *reinterpret_cast<const uint4 *>(copy.from + at);
            continue;
        }
        for (ptrdiff_t byte = at < 0 ? 0 : at; byte < at + COPY_PIECE && byte < size; byte++)
            copy.to[byte] = copy.from[byte];
    }
}

static __global__ void __launch_bounds__(THREADS) copy(const __grid_constant__ copy_arguments p)
{
    begin_kernel();
    copy_bytes(p);
}

static __global__ void __launch_bounds__(THREADS) unpack(const __grid_constant__ upload_arguments p)
{
    begin_kernel();
    for (const upload *each = *p.first; each; each = each->next)
        copy_bytes(copy_arguments(each->copy));
}

const struct kernel copy_kernel = { "copy", KERNEL_ENTRY(copy), THREADS };
const struct kernel upload_kernel = { "upload", KERNEL_ENTRY(unpack), THREADS };
