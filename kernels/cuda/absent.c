/* Stands in for the rest of this folder where there is no nvcc. Without a backend, only the first is ever called. */
#include "kernels/cuda/cuda.h"

#include <stdlib.h>
#include <unistd.h>

struct backend *cuda_open(struct backend_error *error)
{
    *error = (struct backend_error){ access("/proc/driver/nvidia", F_OK) < 0,
                                     .text = "this moed was built without CUDA; build it again with nvcc on the PATH" };
    return NULL;
}

bool cuda_start(struct backend *backend, struct backend_error *error)
{
    (void)backend, (void)error;
    abort();
}

void cuda_stop(struct backend *backend)
{
    (void)backend;
    abort();
}

struct backend_memory cuda_memory(struct backend *backend)
{
    (void)backend;
    abort();
}

struct cuda_counts cuda_counts(struct backend *backend)
{
    (void)backend;
    abort();
}
