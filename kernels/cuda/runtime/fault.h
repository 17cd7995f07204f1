/* fault.h: every CUDA call is checked, and the first failure ends the use of the GPU. For any thread. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>

/* A zeroed struct means that nothing has failed. */
struct fault {
    atomic_bool claimed, written;
    cudaError_t code;
    char text[160];
};

static inline const char *fault_text(struct fault *fault)
{
    return fault->written ? fault->text : NULL;
}

/* Returns whether `code` is success. If it is not, fault_text() is set by the time this returns. */
bool fault_check(struct fault *fault, cudaError_t code, const char *what);

/* Like fault_check(), but running out of memory returns false without recording a fault. */
bool fault_check_alloc(struct fault *fault, cudaError_t code, const char *what);

/* Makes the call unless there has been a fault, and yields whether there is still none. */
#define CALL(fault, function, ...) (!fault_text(fault) && fault_check(fault, function(__VA_ARGS__), #function))
#define CALL_ALLOC(fault, function, ...) \
    (!fault_text(fault) && fault_check_alloc(fault, function(__VA_ARGS__), #function))
