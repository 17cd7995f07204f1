#include "kernels/cuda/runtime/fault.h"

#include <sched.h>
#include <stdio.h>

bool fault_check(struct fault *fault, cudaError_t code, const char *what)
{
    if (code == cudaSuccess)
        return true;
    if (!atomic_exchange(&fault->claimed, true)) {
        fault->code = code;
        snprintf(fault->text, sizeof fault->text, "%s (in %s)", cudaGetErrorString(code), what);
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
