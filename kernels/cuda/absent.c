/* Stands in for the rest of this folder when moed is built without nvcc. */
#include "kernels/cuda/cuda.h"

#include <unistd.h>

struct backend *cuda_open(struct backend_error *error)
{
    *error = (struct backend_error){ .no_device = access("/proc/driver/nvidia", F_OK) < 0,
                                     .text = "this moed was built without CUDA; build it again with nvcc on the PATH" };
    return NULL;
}
