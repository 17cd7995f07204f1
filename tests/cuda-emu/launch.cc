/* launch.cc: checks a launch against the limits of sm_86, and queues it. */
#include "runtime.h"

using namespace emu;

static cudaError_t check_kernel(const void *kernel)
{
    if (!kernel || ((const Entry *)kernel)->magic != Entry::MAGIC)
        return refuse(cudaErrorInvalidDeviceFunction, "%p is not from KERNEL_ENTRY", kernel);
    return cudaSuccess;
}

static cudaError_t check_limits(const Entry *entry, dim3 grid, dim3 block, size_t shared)
{
    const char *name = entry->signature();
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX)
        return refuse(cudaErrorInvalidConfiguration, "%s: a grid of %u x %u x %u", name, grid.x, grid.y, grid.z);
    if (!block.x || block.x > MAX_THREADS || block.y != 1 || block.z != 1)
        return refuse(cudaErrorInvalidConfiguration, "%s: a block of %u x %u x %u", name, block.x, block.y, block.z);
    auto raised = context->shared_limits.find(entry);
    size_t limit = raised == context->shared_limits.end() ? DEFAULT_SHARED : raised->second;
    if (shared > limit)
        return refuse(cudaErrorInvalidValue, "%s: %zu bytes of shared memory, of %zu allowed", name, shared, limit);
    if (entry->argument_size > MAX_ARGUMENT)
        return refuse(cudaErrorInvalidValue, "%s: an argument of %zu bytes", name, entry->argument_size);
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value)
{
    return call([&](Lock &) {
        if (cudaError_t error = check_kernel(kernel))
            return error;
        if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0 || (size_t)value > MAX_SHARED)
            return refuse(cudaErrorInvalidValue, "attribute %d of a kernel cannot be %d", attribute, value);
        context->shared_limits[kernel] = value;
        return cudaSuccess;
    });
}

/* The kernels count as compiled for sm_90, so that the host lets their launches overlap. */
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *kernel)
{
    *attributes = { 90 };
    return call([&](Lock &) { return check_kernel(kernel); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments)
{
    return call([&](Lock &) {
        if (cudaError_t error = check_kernel(kernel))
            return error;
        const auto *entry = (const Entry *)kernel;
        if (cudaError_t error = check_limits(entry, config->gridDim, config->blockDim, config->dynamicSmemBytes))
            return error;
        Task task = { { Verb::LAUNCH } };
        task.command.size = entry->argument_size;
        task.command.entry = (ptrdiff_t)((uintptr_t)entry - (uintptr_t)&origin);
        task.command.grid = config->gridDim;
        task.command.threads = config->blockDim.x;
        task.command.shared = config->dynamicSmemBytes;
        task.command.overlaps = config->numAttrs && config->attrs->val.programmaticStreamSerializationAllowed;
        task.bytes.assign((const char *)arguments[0], (const char *)arguments[0] + entry->argument_size);
        return submit(config->stream, std::move(task));
    });
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream)
{
    cudaLaunchConfig_t config = { grid, block, shared, stream };
    return cudaLaunchKernelExC(&config, kernel, arguments);
}
