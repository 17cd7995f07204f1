/* streams.cc: streams and events. Nothing runs until the host waits for something that depends on it. */
#include "runtime.h"

namespace emu
{

std::shared_ptr<Stream> find_stream(cudaStream_t handle)
{
    auto found = context->streams.find(handle);
    if (found != context->streams.end() && !found->second->destroyed)
        return found->second;
    refuse(cudaErrorInvalidResourceHandle, "%p is no stream", (void *)handle);
    return nullptr;
}

static Event *find_event(cudaEvent_t handle)
{
    auto found = context->events.find(handle);
    if (found != context->events.end())
        return &found->second;
    refuse(cudaErrorInvalidResourceHandle, "%p is no event", (void *)handle);
    return nullptr;
}

cudaError_t submit(cudaStream_t handle, Task task)
{
    auto stream = find_stream(handle);
    if (!stream)
        return cudaErrorInvalidResourceHandle;
    auto shared = std::make_shared<const Task>(std::move(task));
    if (stream->capture) {
        stream->capture->tasks.push_back(shared);
        return stream->capture->invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
    }
    stream->waiting.push_back(shared);
    stream->queued++;
    return cudaSuccess;
}

} // namespace emu

using namespace emu;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return call([&](Lock &) {
        if (flags != cudaStreamNonBlocking)
            return refuse(cudaErrorNotSupported, "only non-blocking streams are emulated");
        *stream = (cudaStream_t)new_handle();
        context->streams[*stream] = std::make_shared<Stream>();
        return cudaSuccess;
    });
}

/* It does not wait, and the stream's work remains to be done. */
cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return call([&](Lock &) {
        auto found = stream ? find_stream(stream) : nullptr;
        if (!found)
            return cudaErrorInvalidResourceHandle;
        if (found->capture)
            return invalidate(*found->capture, cudaErrorStreamCaptureUnsupported, "cudaStreamDestroy");
        found->destroyed = true;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return call([&](Lock &lock) {
        auto found = find_stream(stream);
        if (!found)
            return cudaErrorInvalidResourceHandle;
        if (found->capture)
            return invalidate(*found->capture, cudaErrorStreamCaptureUnsupported, "cudaStreamSynchronize");
        cudaError_t error = check_not_capturing("cudaStreamSynchronize");
        return error ? error : reach(lock, { found, found->queued });
    });
}

cudaError_t cudaDeviceSynchronize()
{
    return call([&](Lock &lock) {
        std::vector<Point> ends;
        for (const auto &[handle, stream] : context->streams) {
            if (stream->capture)
                return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, "cudaDeviceSynchronize");
            ends.push_back({ stream, stream->queued });
        }
        for (const Point &end : ends)
            if (cudaError_t error = reach(lock, end))
                return error;
        return cudaSuccess;
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    return call([&](Lock &) {
        auto waiter = find_stream(stream);
        const Event *awaited = find_event(event);
        if (!waiter || !awaited)
            return cudaErrorInvalidResourceHandle;
        if (flags || awaited->captured)
            return refuse(cudaErrorNotSupported, "waits that join a capture are not emulated");
        if (!awaited->point.stream)
            return cudaSuccess;
        if (waiter->capture)
            return invalidate(*waiter->capture, cudaErrorStreamCaptureIsolation, "a wait for work outside the graph");
        Task task = {};
        task.awaited = awaited->point;
        return submit(stream, std::move(task));
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return call([&](Lock &) {
        if (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming))
            return refuse(cudaErrorInvalidValue, "event flags %#x", flags);
        *event = (cudaEvent_t)new_handle();
        context->events[*event].timed = !(flags & cudaEventDisableTiming);
        return cudaSuccess;
    });
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return call([&](Lock &) {
        return find_event(event) && context->events.erase(event) ? cudaSuccess : cudaErrorInvalidResourceHandle;
    });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return call([&](Lock &) {
        auto recorder = find_stream(stream);
        Event *recorded = find_event(event);
        if (!recorder || !recorded)
            return cudaErrorInvalidResourceHandle;
        recorded->captured = recorder->capture != nullptr;
        if (recorded->timed && !recorded->captured) {
            Task task = {};
            task.stamp = recorded->stamp = std::make_shared<Clock::time_point>();
            submit(stream, std::move(task));
        }
        recorded->point = { recorder, recorder->queued };
        return cudaSuccess;
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return call([&](Lock &lock) {
        const Event *awaited = find_event(event);
        if (!awaited)
            return cudaErrorInvalidResourceHandle;
        Point point = awaited->point; /* the event may be recorded again meanwhile */
        if (awaited->captured && point.stream->capture)
            return invalidate(*point.stream->capture, cudaErrorCapturedEvent, "a wait for a captured event");
        if (awaited->captured)
            return refuse(cudaErrorCapturedEvent, "a wait for an event that was last recorded in a capture");
        cudaError_t error = check_not_capturing("cudaEventSynchronize");
        return error ? error : reach(lock, point);
    });
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    return call([&](Lock &) {
        const Event *first = find_event(start), *last = find_event(end);
        for (const Event *event : { first, last }) {
            if (!event || !event->stamp || event->captured)
                return cudaErrorInvalidResourceHandle;
            if (event->point.stream->done < event->point.tasks)
                return cudaErrorNotReady;
        }
        *milliseconds = std::chrono::duration<float, std::milli>(*last->stamp - *first->stamp).count();
        return cudaSuccess;
    });
}
