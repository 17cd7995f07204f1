#include "kernels/cuda/runtime/fault.h"

#include <sched.h>
#include <stdio.h>

/* A card that moed has no machine code for needs its PTX, which only a driver as new as the toolkit can compile. */
static void describe(struct fault *fault, const char *what)
{
    if (fault->code == cudaErrorUnsupportedPtxVersion)
        snprintf(fault->text, sizeof fault->text,
                 "the NVIDIA driver is too old to compile the kernels for this card; install one for CUDA %d.%d or "
                 "later, or build moed with this card in CUDA_ARCHS",
                 CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    else
        snprintf(fault->text, sizeof fault->text, "%s (in %s)", cudaGetErrorString(fault->code), what);
}

bool fault_check(struct fault *fault, cudaError_t code, const char *what)
{
    if (code == cudaSuccess)
        return true;
    if (!atomic_exchange(&fault->claimed, true)) {
        fault->code = code;
        describe(fault, what);
        fault->written = true;
    }
    while (!fault->written)
        sched_yield();
    return false;
}

bool fault_check_alloc(struct fault *fault, cudaError_t code, const char *what)
{
    if (code != cudaErrorMemoryAllocation)
        return fault_check(fault, code, what);
    cudaGetLastError(); /* clears the error */
    return false;
}
