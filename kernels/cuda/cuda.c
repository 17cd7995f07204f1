/* The CUDA backend's table, its context and its memory. */
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/driver.h"
#include "kernels/cuda/runtime/state.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An upload of up to INLINE_UPLOAD_BYTES is sent with the graph inputs, and needs no wait. */
enum { MIN_MAJOR = 8, INLINE_UPLOAD_BYTES = 64 << 10, UPLOAD_BLOCKS = 4, MAX_COPY_BLOCKS = 1024 };

static struct devmem *allocate(struct backend *backend, size_t size)
{
    void *memory;
    return CALL_ALLOC(&cuda_of(backend)->fault, cudaMalloc, &memory, size) ? memory : NULL;
}

static void submit(struct backend *backend)
{
    struct queue *queue = queue_begin(backend, 0);
    queue_send(queue);
    queue_end(queue, 0);
}

static void finish(struct backend *backend)
{
    struct queue *queue = queue_begin(backend, 0);
    queue_drain(queue);
    queue_end(queue, 0);
}

static void fence(struct backend *backend)
{
    struct queue *queue = queue_begin(backend, 0);
    queue_send(queue);
    if (queue->busy)
        staging_follow(&cuda_of(backend)->staging, queue_last_event(queue));
    queue_end(queue, 0);
}

/* This holds the queue's lock, so memory is never freed while a graph is being captured. */
static void release(struct backend *backend, struct devmem *memory, size_t size)
{
    (void)size;
    struct queue *queue = queue_begin(backend, 0);
    queue_drain(queue);
    (void)CALL(queue->fault, cudaFree, memory);
    queue_end(queue, 0);
}

static bool copy_and_wait(struct backend *backend, void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    struct queue *queue = queue_begin(backend, 0);
    queue_send(queue);
    (void)CALL(queue->fault, cudaMemcpyAsync, to, from, size, kind, queue->launch_list.stream);
    cuda_of(backend)->counts.link_bytes += size;
    queue->busy = true;
    queue_drain(queue);
    queue_end(queue, 0);
    return !fault_text(queue->fault);
}

/* Consecutive uploads share a launch. Their addresses are graph inputs, so the launch list can still be replayed. */
static void upload(struct backend *backend, struct devmem *to, const void *from, size_t size)
{
    if (size > INLINE_UPLOAD_BYTES) {
        copy_and_wait(backend, to, from, size, cudaMemcpyHostToDevice);
        return;
    }
    struct queue *queue = queue_begin(backend, roundup(sizeof(struct upload) + size, INPUT_ALIGNMENT));
    if (!queue->list_end) {
        struct graph_input first = queue_input(queue, sizeof(struct upload *));
        struct upload_arguments p = { first.device };
        QUEUE_LAUNCH(queue, p, &upload_kernel, UPLOAD_BLOCKS);
        queue->list_end = first.host;
    }
    struct graph_input input = queue_growing_input(queue, sizeof(struct upload) + size);
    struct upload *own = input.host;
    *own = (struct upload){ { (uint8_t *)to, (uint8_t *)input.device + sizeof *own, size } };
    memcpy(own + 1, from, size);
    *queue->list_end = input.device;
    queue->list_end = &own->next;
    queue_end(queue, 0);
}

static void download(struct backend *backend, void *to, struct devmem *from, size_t size)
{
    if (!copy_and_wait(backend, to, from, size, cudaMemcpyDeviceToHost))
        memset(to, 0, size);
}

static void copy(struct backend *backend, struct devmem *to, struct devmem *from, size_t size)
{
    struct copy_arguments p = { (uint8_t *)to, (const uint8_t *)from, size };
    unsigned blocks = 1;
    while (blocks < MAX_COPY_BLOCKS && (size_t)blocks * copy_kernel.threads * COPY_PIECE * 4 < size)
        blocks *= 2;
    struct queue *queue = queue_begin(backend, 0);
    QUEUE_LAUNCH(queue, p, &copy_kernel, blocks);
    queue_end(queue, 0);
}

static void upload_weights(struct backend *backend, struct devmem *to, const void *from, size_t size)
{
    staging_upload(&cuda_of(backend)->staging, to, from, size);
}

static void download_weights(struct backend *backend, void *to, struct devmem *from, size_t size)
{
    staging_download(&cuda_of(backend)->staging, to, from, size);
}

static const char *fault(struct backend *backend)
{
    return fault_text(&cuda_of(backend)->fault);
}

__attribute__((format(printf, 2, 3))) static bool refuse(struct backend_error *error, const char *fmt, ...)
{
    va_list arguments;
    va_start(arguments, fmt);
    *error = (struct backend_error){ 0 };
    vsnprintf(error->text, sizeof error->text, fmt, arguments);
    va_end(arguments);
    return false;
}

/* The reset frees all memory, streams and events. If it fails, the next start fails too and reports why. */
static void stop(struct backend *backend)
{
    struct cuda *cuda = cuda_of(backend);
    queue_stop(cuda);
    (void)cudaDeviceReset();
    cuda->started = false;
    cuda->fault.written = false;
    cuda->fault.claimed = false;
}

static uint64_t own_bytes(const struct queue *queue)
{
    return SCRATCH_BYTES + COUNTERS * sizeof(int) + 2 * queue->capacity;
}

static bool start(struct backend *backend, struct backend_error *error)
{
    struct cuda *cuda = cuda_of(backend);
    (void)CALL(&cuda->fault, cudaSetDevice, 0);
    cuda->started = true;
    if (queue_start(cuda) && staging_pool_start(&cuda->staging, &cuda->fault)) {
        uint64_t process = driver_process_bytes();
        cuda->driver_bytes = process - MIN(process, own_bytes(cuda->queue));
        return true;
    }
    if (cuda->fault.code == cudaErrorMemoryAllocation)
        refuse(error, "the card has too little free memory to start CUDA; close a program that is using it");
    else
        refuse(error, "CUDA cannot start: %s", cuda->fault.text);
    error->no_memory = cuda->fault.code == cudaErrorMemoryAllocation;
    stop(backend);
    return false;
}

static struct backend_memory measure_memory(struct backend *backend)
{
    struct cuda *cuda = cuda_of(backend);
    struct backend_memory memory = { .total = cuda->total, .free = cuda->total, .integrated = cuda->integrated };
    if (!cuda->started)
        return memory;
    size_t available = 0, total = 0;
    struct queue *queue = queue_begin(backend, 0);
    (void)CALL(&cuda->fault, cudaMemGetInfo, &available, &total);
    memory.free = available;
    memory.own = own_bytes(queue);
    memory.pinned = 4 * queue->capacity + STAGING_BYTES;
    memory.driver = cuda->driver_bytes;
    queue_end(queue, 0);
    return memory;
}

static void close_cuda(struct backend *backend)
{
    if (cuda_of(backend)->started)
        stop(backend);
    free(backend);
}

static const struct backend table = {
    .device = "cuda:0",
    .threads = STAGING_CHANNELS,
    .slice_macs = CUDA_SLICE_MACS,
    .close = close_cuda,
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = download,
    .copy = copy,
    .page_bytes = cuda_page_bytes,
    .scan_bytes = cuda_scan_bytes,
    .embed = cuda_embed,
    .gather = cuda_gather,
    .normalize = cuda_normalize,
    .elementwise = cuda_elementwise,
    .dot = cuda_dot,
    .matmul = cuda_matmul,
    .head_matmul = cuda_head_matmul,
    .select = cuda_select,
    .attend = cuda_attend,
    .conv = cuda_conv,
    .scan = cuda_scan,
    .delta = cuda_delta,
    .mlp = cuda_mlp,
    .route = cuda_route,
    .experts = cuda_experts,
    .upload_weights = upload_weights,
    .start = start,
    .stop = stop,
    .memory = measure_memory,
    .sample = cuda_sample,
    .download_weights = download_weights,
    .submit = submit,
    .finish = finish,
    .fence = fence,
    .fault = fault,
    .granule = 2 << 20,
};

static bool find_device(struct cudaDeviceProp *device, struct backend_error *error)
{
    if (!driver_init(error))
        return false;
    cudaError_t code = cudaGetDeviceProperties(device, 0);
    if (code != cudaSuccess)
        return refuse(error, "CUDA cannot start: %s; see whether `nvidia-smi` works", cudaGetErrorString(code));
    if (device->major < MIN_MAJOR)
        return refuse(error, "the %.80s is sm_%d%d, and moed needs sm_80 or later", device->name, device->major,
                      device->minor);
    return true;
}

struct backend *cuda_open(struct backend_error *error)
{
    struct cudaDeviceProp device = { 0 };
    /* With lazy loading, a kernel's first launch could fail on a GPU that is full by then. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    if (!find_device(&device, error))
        return NULL;
    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        abort();
    cuda->backend = table;
    cuda->backend.kernels = cuda->name;
    snprintf(cuda->name, sizeof cuda->name, "%s (sm_%d%d)", device.name, device.major, device.minor);
    cuda->backend.driver = cuda->driver;
    driver_describe(cuda->driver, sizeof cuda->driver);
    cuda->total = device.totalGlobalMem;
    cuda->integrated = device.integrated;
    cuda->sm_count = device.multiProcessorCount;
    return &cuda->backend;
}

struct cuda_counts cuda_counts(struct backend *backend)
{
    if (!cuda_of(backend)->started)
        return cuda_of(backend)->counts;
    struct queue *queue = queue_begin(backend, 0);
    struct cuda_counts counts = cuda_of(backend)->counts;
    queue_end(queue, 0);
    return counts;
}
