/* fault.h: every CUDA call is checked, and the first failure ends the use of the card. For any thread. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Zero it to start. */
struct fault {
    atomic_bool claimed, written;
    cudaError_t code;
    char text[160];
};

static inline const char *fault_text(struct fault *fault)
{
    return fault->written ? fault->text : NULL;
}

/* Whether that is success. Otherwise fault_text() has something to say by the time that it returns. */
bool fault_check(struct fault *fault, cudaError_t code, const char *what);

/* Likewise, but want of memory is no fault. */
bool fault_check_alloc(struct fault *fault, cudaError_t code, const char *what);

/* Makes the call unless there has been a fault, and yields whether there is still none. */
#define CALL(fault, function, ...) (!fault_text(fault) && fault_check(fault, function(__VA_ARGS__), #function))
#define CALL_ALLOC(fault, function, ...) \
    (!fault_text(fault) && fault_check_alloc(fault, function(__VA_ARGS__), #function))
