/* libraries.cc: the few functions of libcuda and NVML that moed looks up by name. */
#include "knobs.h"
#include "runtime.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

using namespace emu;

namespace
{

struct ProcessInfo {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
};

int succeed()
{
    return 0;
}

int get_version(int *version)
{
    *version = knobs().driver;
    return 0;
}

int init(unsigned)
{
    return card_is_absent() ? cudaErrorNoDevice : cudaSuccess;
}

int get_error_string(int code, const char **text)
{
    *text = cudaGetErrorString((cudaError_t)code);
    return 0;
}

int get_count(unsigned *count)
{
    *count = 1;
    return 0;
}

int get_handle(unsigned, void **card)
{
    *card = nullptr;
    return 0;
}

/* Without CUDA_EMU_CONTEXT_BYTES the list lacks this process, as it does in a container. */
int get_processes(void *, unsigned *count, ProcessInfo *processes)
{
    Lock lock(state_lock);
    *count = 0;
    processes[(*count)++] = { (unsigned)getpid() + 1, knobs().memory / 2, ~0u, ~0u };
    if (context && knobs().context_bytes)
        processes[(*count)++] = { (unsigned)getpid(), context->allocated + knobs().context_bytes, ~0u, ~0u };
    return 0;
}

} // namespace

void *emu_dlopen(const char *, int)
{
    static char library;
    return knobs().driver ? &library : nullptr;
}

void *emu_dlsym(void *, const char *name)
{
    const struct {
        const char *name;
        void *function;
    } symbols[] = {
        { "cuDriverGetVersion", (void *)get_version },
        { "cuInit", (void *)init },
        { "cuGetErrorString", (void *)get_error_string },
        { "nvmlInit_v2", (void *)succeed },
        { "nvmlShutdown", (void *)succeed },
        { "nvmlDeviceGetCount_v2", (void *)get_count },
        { "nvmlDeviceGetHandleByIndex_v2", (void *)get_handle },
        { "nvmlDeviceGetComputeRunningProcesses_v2", (void *)get_processes },
    };
    for (const auto &symbol : symbols)
        if (strcmp(symbol.name, name) == 0)
            return symbol.function;
    return nullptr;
}
