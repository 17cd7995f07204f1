/* context.cc: the driver, the device, the context's life and errors. */
#include "knobs.h"
#include "runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

namespace emu
{

std::mutex state_lock, card_lock;
Context *context;
cudaError_t sticky_error;

static thread_local cudaError_t last_error;

cudaError_t remember(cudaError_t error)
{
    if (error && error != cudaErrorNotReady)
        last_error = error;
    return error;
}

cudaError_t refuse(cudaError_t error, const char *format, ...)
{
    char cause[512];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    fprintf(stderr, "cuda-emu: %s\n", cause);
    return error;
}

void *new_handle()
{
    static uintptr_t last = 0x100;
    return (void *)++last; // NOLINT(performance-no-int-to-ptr)
}

/* A runtime works with any driver of its own major version, or a later one. It looks for a card only once. */
static cudaError_t check_device(int device)
{
    if (knobs().driver / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    static const bool absent = card_is_absent();
    if (absent)
        return cudaErrorNoDevice;
    return device == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t enter()
{
    if (sticky_error || context)
        return sticky_error;
    if (cudaError_t error = check_device(0))
        return error;
    if (knobs().no_context || taken_by_others() >= knobs().memory)
        return cudaErrorMemoryAllocation;
    if (knobs().unsupported_ptx)
        return cudaErrorUnsupportedPtxVersion;
    auto fresh = std::make_unique<Context>();
    if (!start_card(*fresh))
        return refuse(cudaErrorInitializationError, "cannot start the card's process");
    fresh->streams[nullptr] = std::make_shared<Stream>();
    context = fresh.release();
    log_event("context");
    return cudaSuccess;
}

} // namespace emu

using namespace emu;

cudaError_t cudaGetLastError()
{
    Lock lock(state_lock);
    cudaError_t error = sticky_error ? sticky_error : last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "the driver is missing or older than the runtime";
    case cudaErrorNoDevice:
        return "there is no CUDA device";
    case cudaErrorIllegalAddress:
        return "a kernel used an illegal address";
    case cudaErrorMisalignedAddress:
        return "a kernel used a misaligned address";
    case cudaErrorLaunchFailure:
        return "a kernel failed";
    default:
        return "the emulator refused a call";
    }
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = knobs().driver;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t error = check_device(0);
    if (!error)
        *count = 1;
    return remember(error);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    cudaError_t error = check_device(device);
    if (!error)
        *properties = { "emulated GPU", knobs().memory, 8, 6, knobs().processors, knobs().integrated };
    return remember(error);
}

cudaError_t cudaSetDevice(int device)
{
    if (cudaError_t error = check_device(device))
        return remember(error);
    return call([](Lock &) { return cudaSuccess; });
}

cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    return call([&](Lock &) {
        bool known = flags <= cudaDeviceScheduleYield || flags == cudaDeviceScheduleBlockingSync;
        return known ? cudaSuccess : refuse(cudaErrorInvalidValue, "device flags %#x", flags);
    });
}

/* Work that still waits is dropped. A fault outlasts it, since CUDA promises no cure but a new process. */
cudaError_t cudaDeviceReset()
{
    Lock card(card_lock), lock(state_lock);
    if (!context)
        return remember(check_device(0));
    if (cudaError_t error = check_not_capturing("cudaDeviceReset"))
        return remember(error);
    stop_card(*context);
    for (const auto &[start, allocation] : context->pinned)
        release_pinned(*allocation);
    for (const auto &[handle, stream] : context->streams)
        stream->waiting.clear(); /* streams that wait for each other would keep each other alive */
    delete context;
    context = nullptr;
    log_event("reset");
    return cudaSuccess;
}
