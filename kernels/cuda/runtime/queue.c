#include "kernels/cuda/runtime/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* FIRST_CAPACITY holds the page tables of some 40,000 tokens. The buffers grow up to AMPLE_CAPACITY merely to keep a
 * forward pass in one launch list. */
enum { FIRST_CAPACITY = 256 << 10, AMPLE_CAPACITY = 8 << 20 };

/* Running out of memory is a fault only if the new capacity is `needed`. Operations fill their graph inputs even after
 * a fault, so ordinary memory then stands in for the buffers. */
static void grow_inputs(struct queue *queue, size_t capacity, bool needed)
{
    struct fault *fault = queue->fault;
    void *device_inputs = NULL, *host_inputs = NULL;
    if (!CALL_ALLOC(fault, cudaMalloc, &device_inputs, 2 * capacity) ||
        !CALL_ALLOC(fault, cudaMallocHost, &host_inputs, 4 * capacity)) {
        if (!needed) {
            (void)(device_inputs && CALL(fault, cudaFree, device_inputs));
            return;
        }
        fault_check(fault, cudaErrorMemoryAllocation, "allocating graph inputs");
        if (!(device_inputs = host_inputs = queue->fallback_inputs = realloc(queue->fallback_inputs, 4 * capacity)))
            abort();
    }
    if (queue->capacity) {
        queue_drain(queue);
        (void)(CALL(fault, cudaFree, queue->device_inputs) && CALL(fault, cudaFreeHost, queue->host_inputs));
    }
    queue->device_inputs = device_inputs;
    queue->host_inputs = host_inputs;
    queue->capacity = capacity;
}

/* Launches can overlap if the kernels that the driver chose were compiled for it. Graphs know of that from CUDA 12.3.
 */
static bool launches_can_overlap(struct fault *fault)
{
    struct cudaFuncAttributes kernel;
    int driver;
    return CALL(fault, cudaFuncGetAttributes, &kernel, copy_kernel.entry) &&
           CALL(fault, cudaDriverGetVersion, &driver) && kernel.ptxVersion >= 90 &&
           MIN(driver, CUDART_VERSION) >= 12030;
}

bool queue_start(struct cuda *cuda)
{
    struct fault *fault = &cuda->fault;
    struct queue *queue = cuda->queue = calloc(1, sizeof *queue);
    if (!queue)
        abort();
    pthread_mutex_init(&queue->lock, NULL);
    queue->fault = queue->launch_list.fault = fault;
    queue->launch_list.counts = &cuda->counts;
    queue->launch_list.overlaps = launches_can_overlap(fault);
    struct device_info *device = &queue->device;
    device->sm_count = cuda->sm_count;
    grow_inputs(queue, FIRST_CAPACITY, true);
    for (struct list_events *events = queue->finished; events < queue->finished + 2; events++)
        (void)(CALL(fault, cudaEventCreateWithFlags, &events->spinning, cudaEventDisableTiming) &&
               CALL(fault, cudaEventCreateWithFlags, &events->sleeping,
                    cudaEventDisableTiming | cudaEventBlockingSync));
    return CALL(fault, cudaStreamCreateWithFlags, &queue->launch_list.stream, cudaStreamNonBlocking) &&
           CALL(fault, cudaMalloc, &device->scratch, SCRATCH_BYTES) &&
           CALL(fault, cudaMalloc, (void **)&device->counters, COUNTERS * sizeof(int)) &&
           CALL(fault, cudaMemsetAsync, device->counters, 0, COUNTERS * sizeof(int), queue->launch_list.stream);
}

void queue_stop(struct cuda *cuda)
{
    queue_drain(cuda->queue);
    launch_list_done(&cuda->queue->launch_list);
    pthread_mutex_destroy(&cuda->queue->lock);
    free(cuda->queue->fallback_inputs);
    free(cuda->queue);
    cuda->queue = NULL;
}

/* The graph input at this offset from the middle of the buffers. */
static struct graph_input input_at(const struct queue *queue, ptrdiff_t offset)
{
    return (struct graph_input){ queue->host_inputs + (2 * queue->host_buffer + 1) * queue->capacity + offset,
                                 queue->device_inputs + queue->capacity + offset };
}

static cudaEvent_t event_of(const struct list_events *events)
{
    return events->is_long ? events->sleeping : events->spinning;
}

/* Afterwards it waits for the previous list, whose host buffer it reuses. So the host stays just one list ahead. */
void queue_send(struct queue *queue)
{
    cudaStream_t stream = queue->launch_list.stream;
    struct graph_input all = input_at(queue, -(ptrdiff_t)queue->below);
    size_t size = queue->below + queue->above;
    bool is_long = queue->work >= CUDA_SLICE_MACS / 2;
    queue->below = queue->above = queue->work = 0;
    queue->list_end = NULL;
    if (queue->launch_list.launches == 0)
        return;
    if (size > 0)
        (void)CALL(queue->fault, cudaMemcpyAsync, all.device, all.host, size, cudaMemcpyHostToDevice, stream);
    queue->launch_list.counts->link_bytes += size;
    launch_list_send(&queue->launch_list);
    queue->busy = true;
    queue->finished[queue->host_buffer].is_long = is_long;
    (void)CALL(queue->fault, cudaEventRecord, event_of(&queue->finished[queue->host_buffer]), stream);
    queue->host_buffer ^= 1;
    (void)CALL(queue->fault, cudaEventSynchronize, event_of(&queue->finished[queue->host_buffer]));
}

void queue_drain(struct queue *queue)
{
    queue_send(queue);
    if (queue->busy)
        queue->launch_list.counts->waits += CALL(queue->fault, cudaStreamSynchronize, queue->launch_list.stream);
    queue->busy = false;
}

cudaEvent_t queue_last_event(const struct queue *queue)
{
    return event_of(&queue->finished[queue->host_buffer ^ 1]);
}

struct queue *queue_begin(struct backend *backend, size_t input_bytes)
{
    struct queue *queue = cuda_of(backend)->queue;
    pthread_mutex_lock(&queue->lock);
    bool full = MAX(queue->below, queue->above) + input_bytes > queue->capacity;
    if (full || !launch_list_has_room(&queue->launch_list))
        queue_send(queue);
    if (input_bytes > queue->capacity || (full && queue->capacity < AMPLE_CAPACITY))
        grow_inputs(queue, MAX(2 * queue->capacity, roundup(input_bytes, FIRST_CAPACITY)),
                    input_bytes > queue->capacity);
    return queue;
}

void queue_end(struct queue *queue, uint64_t work)
{
    if ((queue->work += work) >= CUDA_SLICE_MACS)
        queue_send(queue);
    pthread_mutex_unlock(&queue->lock);
}

const struct device_info *queue_device(const struct queue *queue)
{
    return &queue->device;
}

struct graph_input queue_input(struct queue *queue, size_t size)
{
    queue->below += roundup(size, INPUT_ALIGNMENT);
    assert(queue->below <= queue->capacity);
    return input_at(queue, -(ptrdiff_t)queue->below);
}

struct graph_input queue_growing_input(struct queue *queue, size_t size)
{
    struct graph_input input = input_at(queue, (ptrdiff_t)queue->above);
    queue->above += roundup(size, INPUT_ALIGNMENT);
    assert(queue->above <= queue->capacity);
    return input;
}

const void *queue_input_copy(struct queue *queue, const void *bytes, size_t size)
{
    struct graph_input input = queue_input(queue, size);
    memcpy(input.host, bytes, size);
    return input.device;
}

void queue_launch(struct queue *queue, struct launch launch, const void *arguments, size_t size)
{
    launch_list_add(&queue->launch_list, launch, arguments, size);
    queue->list_end = NULL;
}
