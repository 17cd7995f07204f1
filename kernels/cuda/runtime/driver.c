/* The libraries are opened by name, so that the same program runs on a machine with no driver. They are never closed.
 * Every function of theirs returns 0 for success. */
#include "kernels/cuda/runtime/driver.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Declares a pointer to the library's function of that name, which is NULL if there is none. */
#define IMPORT(library, name, ...) \
    int (*name)(__VA_ARGS__) = (library) ? (int (*)(__VA_ARGS__))dlsym(library, #name) : NULL

#define EXPLAIN(error, ...) snprintf((error)->text, sizeof(error)->text, __VA_ARGS__)

static void explain_no_card(struct backend_error *error)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    error->no_device = visible && !*visible; /* the user has hidden every card */
    error->may_appear = !error->no_device;
    if (visible)
        EXPLAIN(error,
                "the NVIDIA driver shows no card with CUDA_VISIBLE_DEVICES=\"%.80s\"; `nvidia-smi -L` lists the cards",
                visible);
    else
        EXPLAIN(error, "the NVIDIA driver shows no card; see whether `nvidia-smi` finds one, or set --device cpu");
}

/* A version is 1000 * major + 10 * minor, and any driver of the runtime's major version will do. */
bool driver_init(struct backend_error *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    IMPORT(library, cuDriverGetVersion, int *);
    IMPORT(library, cuInit, unsigned);
    IMPORT(library, cuGetErrorString, int, const char **);
    int version = 0;
    if (!cuDriverGetVersion || !cuInit || !cuGetErrorString || cuDriverGetVersion(&version) != 0) {
        *error =
            (struct backend_error){ .no_device = true, .may_appear = true, .text = "no NVIDIA driver is installed" };
        return false;
    }
    *error = (struct backend_error){ 0 };
    if (version / 1000 < CUDART_VERSION / 1000) {
        EXPLAIN(error,
                "the NVIDIA driver is for CUDA %d.%d, and this moed needs %d.0; update the driver, or build moed with "
                "an older CUDA toolkit",
                version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
        return false;
    }
    int code = cuInit(0);
    const char *cause = NULL;
    error->may_appear = code != 0;
    if (code == cudaErrorNoDevice) /* the driver has the same number for it */
        explain_no_card(error);
    else if (code != 0)
        EXPLAIN(error, "CUDA cannot start: %s; see whether `nvidia-smi` works",
                cuGetErrorString(code, &cause) == 0 ? cause : "unknown error");
    return code == 0;
}

void driver_describe(char *text, size_t size)
{
    int version = 0;
    (void)cudaDriverGetVersion(&version);
    snprintf(text, size, "for CUDA %d.%d; moed was built with %d.%d", version / 1000, version % 1000 / 10,
             CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
}

/* NVML's nvmlProcessInfo_v2_t. */
struct process_info {
    unsigned pid;
    unsigned long long bytes; /* all ones if it is not known */
    unsigned gpu_instance, compute_instance;
};

static uint64_t bytes_on_card(void *library, unsigned index)
{
    enum { MAX_PROCESSES = 256 };
    IMPORT(library, nvmlDeviceGetHandleByIndex_v2, unsigned, void **);
    IMPORT(library, nvmlDeviceGetComputeRunningProcesses_v2, void *, unsigned *, struct process_info *);
    struct process_info processes[MAX_PROCESSES];
    unsigned count = MAX_PROCESSES;
    void *card = NULL;
    if (!nvmlDeviceGetHandleByIndex_v2 || !nvmlDeviceGetComputeRunningProcesses_v2 ||
        nvmlDeviceGetHandleByIndex_v2(index, &card) != 0 ||
        nvmlDeviceGetComputeRunningProcesses_v2(card, &count, processes) != 0)
        return 0;
    for (unsigned i = 0; i < count; i++)
        if (processes[i].pid == (unsigned)getpid() && processes[i].bytes != ~0ull)
            return processes[i].bytes;
    return 0;
}

/* NVML numbers the cards in its own way, but this process is on only one of them. */
uint64_t driver_process_bytes(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    IMPORT(library, nvmlInit_v2, void);
    IMPORT(library, nvmlDeviceGetCount_v2, unsigned *);
    IMPORT(library, nvmlShutdown, void);
    if (!nvmlInit_v2 || !nvmlDeviceGetCount_v2 || !nvmlShutdown || nvmlInit_v2() != 0)
        return 0;
    unsigned cards = 0;
    uint64_t bytes = 0;
    if (nvmlDeviceGetCount_v2(&cards) == 0)
        for (unsigned i = 0; i < cards && !bytes; i++)
            bytes = bytes_on_card(library, i);
    nvmlShutdown();
    return bytes;
}
