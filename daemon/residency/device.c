#include "residency/device.h"

#include "base/log.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/selfcheck.h"
#include "proto/util/str.h"

#include <stdio.h>

static bool computes_properly(const char *isa)
{
    struct backend *tested = cpu_open(isa, 1), *reference = cpu_open("reference", 1);
    bool agrees = tested && reference && selfcheck_run(tested, reference) == SELFCHECK_AGREES;
    if (tested)
        tested->close(tested);
    if (reference)
        reference->close(reference);
    return agrees;
}

static const char *choose_isa(const char *wanted, struct err *err)
{
    AUTO_BUF struct buf usable = { 0 };
    const char *isa;
    for (int i = 0; (isa = cpu_isa_name(i)); i++) {
        const char *family = cpu_isa_family(i);
        if (i == 0 || strcmp(family, cpu_isa_family(i - 1)) != 0)
            buf_format(&usable, ", %s", family);
        if (strcmp(wanted, "auto") != 0 && strcmp(wanted, family) != 0)
            continue;
        if (computes_properly(isa))
            return isa;
        log_warning("the %s kernels failed their self-check on this machine, and will not be used", isa);
    }
    err_write(err, ERR_UNSUPPORTED, "--cpu-kernels %s cannot be used here; this processor has auto%s", wanted,
              usable.at);
    return NULL;
}

struct opened_gpu device_open_gpu(void)
{
    struct opened_gpu gpu = { 0 };
    gpu.backend = cuda_open(&gpu.error);
    return gpu;
}

void device_take_gpu(struct devices *devices, const struct opened_gpu *gpu)
{
    const char *reason = gpu->backend || gpu->error.no_device ? "" : gpu->error.text;
    if (*reason && strcmp(reason, devices->unavailable_reason) != 0)
        log_warning("using the CPU, because %s", reason);
    snprintf(devices->unavailable_reason, sizeof devices->unavailable_reason, "%s", reason);
    devices->vram.backend = gpu->backend;
    devices->gpu_may_appear = !gpu->backend && gpu->error.may_appear;
}

static int find_gpu(const struct device_options *options, struct devices *devices, struct err *err)
{
    if (strcmp(options->device, "cpu") == 0)
        return 0;
    struct opened_gpu gpu = { .error.text = "the GPU has failed twice; `moe shutdown` lets it try again" };
    if (options->gpu_faults < MAX_GPU_FAULTS)
        gpu = device_open_gpu();
    if (!gpu.backend && strcmp(options->device, "cuda") == 0 && options->gpu_faults == 0)
        return err_set(err, ERR_UNSUPPORTED, "--device cuda cannot be used: %s", gpu.error.text);
    gpu.error.no_device &= options->gpu_faults == 0; /* a GPU that has failed and gone needs explaining */
    device_take_gpu(devices, &gpu);
    return 0;
}

int device_open(const struct device_options *options, struct devices *ret, struct err *err)
{
    enum { MIN_VRAM_BUDGET = 8 << 20 };
    if (options->vram_budget && options->vram_budget < MIN_VRAM_BUDGET)
        return err_set(err, ERR_INVALID_REQUEST, "--vram-budget must be 8M or more; --device cpu leaves the GPU alone");
    const char *isa = choose_isa(options->cpu_kernels, err);
    if (!isa)
        return -1;
    int threads = options->threads ? options->threads : cpu_core_count();
    ret->ram.backend = cpu_open(isa, threads);
    if (!ret->ram.backend)
        return err_set(err, ERR_OUT_OF_MEMORY, "cannot start %d threads; lower --threads", threads);
    ret->ram.limit = options->ram_budget;
    ret->ram.follows_system = options->ram_budget == 0;
    return find_gpu(options, ret, err);
}
