#include "residency/gpu_check.h"

#include "proto/util/str.h"
#include "residency/device_probe.h"

#include <stdio.h>

static void print_memory(struct backend *gpu)
{
    struct backend_memory memory = gpu->memory(gpu);
    if (memory.integrated)
        printf("vram: none of its own; it shares the machine's RAM");
    else
        printf("vram: %s free of %s", size_text(memory.free).text, size_text(memory.total).text);
    if (memory.driver)
        printf("; CUDA's context takes %s", size_text(memory.driver).text);
    putchar('\n');
}

static int print_rates(struct backend *host, struct backend *gpu, struct err *err)
{
    double bandwidth = device_probe_bandwidth(gpu);
    struct miss_rates rates = device_probe_miss_rates(host, gpu);
    if (gpu->fault(gpu))
        return err_set(err, ERR_UNSUPPORTED, "the %s failed while it was timed: %s", gpu->kernels, gpu->fault(gpu));
    if (bandwidth == 0 || rates.copied == 0)
        return err_set(err, ERR_OUT_OF_MEMORY, "there is too little free memory to time the %s; close another program",
                       gpu->kernels);
    printf("bandwidth: %s/s within the GPU, and %s/s from RAM to it\n", size_text((uint64_t)bandwidth).text,
           size_text((uint64_t)rates.copied).text);
    printf("experts: the CPU computes them at %s/s\n", size_text((uint64_t)rates.computed).text);
    return 0;
}

static int examine(struct backend *host, struct backend *gpu, struct err *err)
{
    struct backend_error error;
    printf("card: %s\ndriver: %s\n", gpu->kernels, gpu->driver);
    if (!gpu->start(gpu, &error))
        return err_set(err, ERR_UNSUPPORTED, "%s", error.text);
    print_memory(gpu);
    if (device_probe_selfcheck(gpu, err) < 0)
        return -1;
    puts("self-check: every kind of kernel agrees with the CPU's reference");
    return print_rates(host, gpu, err);
}

int gpu_check(struct device_options options, struct err *err)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct opened_gpu gpu = device_open_gpu();
    if (!gpu.backend)
        return err_set(err, ERR_UNSUPPORTED, "%s", gpu.error.text);
    struct devices devices = { 0 };
    options.device = "cpu";
    int status = device_open(&options, &devices, err) ?: examine(devices.ram.backend, gpu.backend, err);
    gpu.backend->close(gpu.backend);
    if (devices.ram.backend)
        devices.ram.backend->close(devices.ram.backend);
    return status;
}
