/* runtime.cu: trials of what the host may do. */
#include "trial.h"

#include <stdio.h>
#include <thread>

static __global__ void increment(Job job)
{
    job.data[threadIdx.x]++;
}

static const void *const INCREMENT = KERNEL_ENTRY(increment);

static void download(int *to, const int *from, cudaStream_t stream)
{
    must(cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDeviceToHost, stream));
}

TRIAL(missing_sync)
{
    int *data = counting_ints(WARP), *result = pinned_ints(1);
    cudaStream_t stream = new_stream();
    launch(INCREMENT, { 1, WARP, 0, stream }, { data });
    download(result, data, stream);
    must(cudaStreamSynchronize(planted ? new_stream() : stream));
    expect(*result == 1);
}

static __global__ void increment_after_wait(Job job)
{
    if (!job.planted || threadIdx.x > 0)
        await_earlier_launches();
    job.data[threadIdx.x]++;
}

TRIAL(overlap_without_wait)
{
    Job job = { counting_ints(WARP), planted };
    void *arguments[] = { &job };
    cudaLaunchAttribute overlap = { cudaLaunchAttributeProgrammaticStreamSerialization, { 1 } };
    cudaLaunchConfig_t config = { 1, WARP, 0, nullptr, &overlap, 1 };
    launch(INCREMENT, {}, job);
    must(cudaLaunchKernelExC(&config, KERNEL_ENTRY(increment_after_wait), arguments));
    expect(fetch(job.data, 1)[0] == 2);
}

TRIAL(host_read)
{
    int *data = counting_ints(2);
    expect((planted ? data[1] : fetch(data, 2)[1]) == 1);
}

/* The wait covers the first launch and not the second, though the event is recorded again. */
TRIAL(missing_event_wait)
{
    int *data = counting_ints(WARP), *result = pinned_ints(1);
    cudaStream_t producer = new_stream(), consumer = new_stream();
    cudaEvent_t event = new_event();
    launch(INCREMENT, { 1, WARP, 0, producer }, { data });
    must(cudaEventRecord(event, producer));
    if (!planted)
        must(cudaStreamWaitEvent(consumer, event, 0));
    launch(INCREMENT, { 1, WARP, 0, producer }, { data });
    must(cudaEventRecord(event, producer));
    download(result, data, consumer);
    must(cudaStreamSynchronize(consumer));
    expect(*result == 1);
}

TRIAL(staging_reused_early)
{
    int *data = device_ints(1), *staging = pinned_ints(1);
    cudaEvent_t copied = new_event();
    *staging = 1;
    must(cudaMemcpyAsync(data, staging, sizeof(int), cudaMemcpyHostToDevice, nullptr));
    must(cudaEventRecord(copied, nullptr));
    if (!planted)
        must(cudaEventSynchronize(copied));
    *staging = 2;
    expect(fetch(data, 1)[0] == 1);
}

TRIAL(staging_freed_early)
{
    int *staging = pinned_ints(1);
    download(staging, counting_ints(1), nullptr);
    if (!planted)
        must(cudaDeviceSynchronize());
    must(cudaFreeHost(staging));
    must(cudaDeviceSynchronize());
}

TRIAL(fresh_memory)
{
    int *data = device_ints(1);
    if (!planted)
        must(cudaMemsetAsync(data, 0, sizeof(int), nullptr));
    expect(!isnan(__int_as_float(fetch(data, 1)[0])));
}

TRIAL(copy_overrun)
{
    int *from = counting_ints(4), *to = device_ints(4);
    must(cudaMemcpyAsync(to, from + planted, 4 * sizeof(int), cudaMemcpyDeviceToDevice, nullptr));
    expect(fetch(to, 4)[3] == 3);
}

TRIAL(too_many_threads)
{
    int *data = counting_ints(1024);
    launch(INCREMENT, { 1, 1024U + planted }, { data });
    expect(fetch(data, 1024)[1023] == 1024);
}

TRIAL(empty_grid)
{
    launch(INCREMENT, { !planted }, { counting_ints(WARP) });
}

TRIAL(tall_grid)
{
    Job job = { counting_ints(1) };
    void *arguments[] = { &job };
    must(cudaLaunchKernel(INCREMENT, dim3(1, 65535 + planted), 1, arguments, 0, nullptr));
    expect(fetch(job.data, 1)[0] == 65535);
}

TRIAL(shared_not_asked_for)
{
    launch(INCREMENT, { 1, WARP, (48U << 10) + planted }, { counting_ints(WARP) });
}

TRIAL(too_much_shared)
{
    must(cudaFuncSetAttribute(INCREMENT, cudaFuncAttributeMaxDynamicSharedMemorySize, (99 << 10) + planted));
    launch(INCREMENT, { 1, WARP, 99 << 10 }, { counting_ints(WARP) });
    must(cudaDeviceSynchronize());
}

TRIAL(attribute_from_before_reset)
{
    for (int life = 0; life < 2; life++) {
        if (life == 0 || !planted)
            must(cudaFuncSetAttribute(INCREMENT, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
        launch(INCREMENT, { 1, WARP, 64 << 10 }, { counting_ints(WARP) });
        must(cudaDeviceReset());
    }
}

TRIAL(stream_from_before_reset)
{
    cudaStream_t old = new_stream();
    must(cudaDeviceReset());
    cudaStream_t fresh = new_stream();
    must(cudaStreamSynchronize(planted ? old : fresh));
}

/* Captures an upload, a launch and whatever `during` does, and replays them twice with new content. */
template <typename During> static void capture(During during)
{
    int *data = counting_ints(WARP), *note = pinned_ints(1);
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    must(cudaMemcpyAsync(data, note, sizeof(int), cudaMemcpyHostToDevice, stream));
    launch(INCREMENT, { 1, WARP, 0, stream }, { data });
    cudaError_t error = during(stream, data);
    expect(cudaStreamEndCapture(stream, &graph) == (error ? cudaErrorStreamCaptureInvalidated : cudaSuccess));
    must(error);
    must(cudaGraphInstantiateWithFlags(&instance, graph, 0));
    must(cudaGraphDestroy(graph));
    for (int replay = 1; replay <= 2; replay++) {
        *note = 10 * replay;
        must(cudaGraphLaunch(instance, stream));
        must(cudaStreamSynchronize(stream));
        expect(fetch(data, 2) == std::vector<int>{ 10 * replay + 1, 1 + replay });
    }
    must(cudaGraphExecDestroy(instance));
}

/* The capturing thread may not allocate, but another thread may. */
TRIAL(allocation_in_capture)
{
    capture([&](cudaStream_t, int *) {
        void *more;
        cudaError_t error = cudaSuccess;
        auto allocate = [&] { error = cudaMalloc(&more, 1); };
        planted ? allocate() : std::thread(allocate).join();
        return error;
    });
}

TRIAL(sync_in_capture)
{
    cudaStream_t other = new_stream();
    capture([&](cudaStream_t stream, int *) {
        cudaError_t error = cudaSuccess;
        std::thread([&] { error = cudaStreamSynchronize(planted ? stream : other); }).join();
        return error;
    });
}

TRIAL(outside_wait_in_capture)
{
    cudaEvent_t event = new_event();
    if (planted)
        must(cudaEventRecord(event, new_stream()));
    capture([&](cudaStream_t stream, int *) { return cudaStreamWaitEvent(stream, event, 0); });
}

TRIAL(pageable_copy_in_capture)
{
    int pageable, *pinned = pinned_ints(1);
    capture([&](cudaStream_t stream, int *data) {
        return cudaMemcpyAsync(planted ? &pageable : pinned, data, sizeof(int), cudaMemcpyDeviceToHost, stream);
    });
}

/* The fault shows at the wait, and then in every call of every thread, even after a reset. */
TRIAL(sticky_fault)
{
    launch(INCREMENT, {}, { planted ? nullptr : counting_ints(WARP) });
    cudaError_t error = cudaDeviceSynchronize();
    void *more;
    expect(cudaGetLastError() == error);
    std::thread([&] { expect(cudaMalloc(&more, 1) == error); }).join();
    must(cudaDeviceReset());
    expect(cudaSetDevice(0) == error);
    must(error);
}

/* Running out of memory is not a sticky error. */
TRIAL(memory_cap)
{
    size_t available, total;
    void *all, *more;
    must(cudaMemGetInfo(&available, &total));
    printf("%zu of %zu\n", available, total);
    must(cudaMalloc(&all, available));
    expect(cudaMalloc(&more, 1) == cudaErrorMemoryAllocation && cudaGetLastError() == cudaErrorMemoryAllocation);
    must(cudaGetLastError());
    must(cudaFree(all));
    must(cudaMalloc(&more, available));
}

TRIAL(describe)
{
    int version, count;
    cudaDeviceProp properties;
    must(cudaDriverGetVersion(&version));
    printf("driver %d\n", version);
    must(cudaGetDeviceCount(&count));
    must(cudaGetDeviceProperties(&properties, count - 1));
    printf("%s, sm_%d%d, %d processors, %zu bytes\n", properties.name, properties.major, properties.minor,
           properties.multiProcessorCount, properties.totalGlobalMem);
    must(cudaSetDevice(0));
}

TRIAL(many_threads)
{
    auto work = [] {
        cudaStream_t stream = new_stream();
        for (int round = 0; round < 30; round++) {
            int *data = counting_ints(WARP), *result = pinned_ints(1);
            launch(INCREMENT, { 1, WARP, 0, stream }, { data });
            download(result, data + round, stream);
            must(cudaStreamSynchronize(stream));
            expect(*result == round + 1);
            must(cudaFree(data));
            must(cudaFreeHost(result));
        }
        must(cudaStreamDestroy(stream));
    };
    std::thread workers[] = { std::thread(work), std::thread(work), std::thread(work) };
    for (std::thread &worker : workers)
        worker.join();
}
