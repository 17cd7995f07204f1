/* A GPU backend with the toy device's operations and a memory of its own. It also replaces residency/device_probe.c. */
#include "tests/sim/toy.h"

#include "residency/device_probe.h"
#include "tests/sim/world.h"

struct toy_gpu toy_gpu;

static uint64_t free_bytes(void)
{
    return toy_gpu.total - MIN(toy_gpu.total, toy_gpu.allocated + toy_gpu.taken);
}

static struct devmem *allocate(struct backend *backend, size_t size)
{
    (void)backend;
    assert_true(toy_gpu.started);
    if (world_faults() || (toy_gpu.taken && size > free_bytes()))
        return NULL;
    toy_gpu.allocated += size;
    assert_true(toy_gpu.allocated <= toy_gpu.total);
    return malloc(size ?: 1);
}

static void release(struct backend *backend, struct devmem *memory, size_t size)
{
    (void)backend;
    toy_gpu.allocated -= size;
    free(memory);
}

static void download_weights(struct backend *backend, void *to, struct devmem *from, size_t size)
{
    toy_gpu.retrieved++;
    backend->download(backend, to, from, size);
}

static void finish(struct backend *backend)
{
    (void)backend;
    assert_true(toy_gpu.started);
}

static const char *fault(struct backend *backend)
{
    (void)backend;
    return NULL;
}

static bool start(struct backend *backend, struct backend_error *error)
{
    (void)backend;
    assert_false(toy_gpu.started);
    *error = (struct backend_error){ .text = "a fault" };
    return toy_gpu.started = !world.fault_rarity || world_random(4);
}

static void stop(struct backend *backend)
{
    (void)backend;
    assert_true(toy_gpu.started && toy_gpu.allocated == 0);
    toy_gpu.started = false;
}

static struct backend_memory measure_memory(struct backend *backend)
{
    (void)backend;
    toy_gpu.readings++;
    return (struct backend_memory){ toy_gpu.total, toy_gpu.started ? free_bytes() : toy_gpu.total,
                                    .integrated = toy_gpu.integrated };
}

struct backend *toy_gpu_open(const struct backend *like)
{
    static struct backend backend;
    backend = *like;
    backend.allocate = allocate;
    backend.release = release;
    backend.download_weights = download_weights;
    backend.submit = backend.finish = backend.fence = finish;
    backend.start = start;
    backend.stop = stop;
    backend.memory = measure_memory;
    backend.fault = fault;
    return &backend;
}

int device_probe_selfcheck(struct backend *gpu, struct err *err)
{
    (void)gpu, (void)err;
    return 0;
}

/* A toy's rows are not as wide as its experts, so the host could not compute one. */
struct miss_rates device_probe_miss_rates(struct backend *host, struct backend *gpu)
{
    (void)host, (void)gpu;
    return (struct miss_rates){ .copied = 1 };
}
