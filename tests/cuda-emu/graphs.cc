/* graphs.cc: capture of one stream, and the graphs that it makes. Arguments are kept by value, and memory by address.
 */
#include "knobs.h"
#include "runtime.h"

namespace emu
{

cudaError_t invalidate(Capture &capture, cudaError_t error, const char *what)
{
    capture.invalidated = true;
    return refuse(error, "%s is illegal during capture", what);
}

cudaError_t check_not_capturing(const char *what)
{
    for (const auto &[handle, stream] : context->streams)
        if (stream->capture && stream->capture->owner == std::this_thread::get_id())
            return invalidate(*stream->capture, cudaErrorStreamCaptureUnsupported, what);
    return cudaSuccess;
}

static cudaError_t no_graph(const void *handle)
{
    return refuse(cudaErrorInvalidValue, "%p is no graph", handle);
}

} // namespace emu

using namespace emu;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    return call([&](Lock &) {
        auto found = find_stream(stream);
        if (!found)
            return cudaErrorInvalidResourceHandle;
        if (mode != cudaStreamCaptureModeThreadLocal)
            return refuse(cudaErrorNotSupported, "only thread-local capture is emulated");
        if (!stream)
            return refuse(cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured");
        if (found->capture)
            return refuse(cudaErrorIllegalState, "the stream is being captured already");
        found->capture = std::make_unique<Capture>();
        found->capture->owner = std::this_thread::get_id();
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    return call([&](Lock &) {
        *graph = nullptr;
        auto found = find_stream(stream);
        if (!found)
            return cudaErrorInvalidResourceHandle;
        if (!found->capture)
            return refuse(cudaErrorIllegalState, "the stream is not being captured");
        if (found->capture->owner != std::this_thread::get_id())
            return invalidate(*found->capture, cudaErrorStreamCaptureWrongThread, "an end from another thread");
        std::unique_ptr<Capture> capture = std::move(found->capture);
        if (capture->invalidated)
            return cudaErrorStreamCaptureInvalidated;
        *graph = (cudaGraph_t)new_handle();
        context->graphs[*graph] = std::move(capture->tasks);
        return cudaSuccess;
    });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph, unsigned long long flags)
{
    return call([&](Lock &) {
        if (cudaError_t error = check_not_capturing("cudaGraphInstantiateWithFlags"))
            return error;
        if (flags)
            return refuse(cudaErrorNotSupported, "a graph's flags are not emulated");
        auto found = context->graphs.find(graph);
        if (found == context->graphs.end())
            return no_graph(graph);
        *instance = (cudaGraphExec_t)new_handle();
        context->instances[*instance] = found->second;
        log_event("graph");
        return cudaSuccess;
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream)
{
    return call([&](Lock &) {
        auto target = find_stream(stream);
        auto found = context->instances.find(instance);
        if (!target)
            return cudaErrorInvalidResourceHandle;
        if (found == context->instances.end())
            return no_graph(instance);
        if (target->capture)
            return invalidate(*target->capture, cudaErrorStreamCaptureUnsupported, "cudaGraphLaunch");
        target->waiting.insert(target->waiting.end(), found->second.begin(), found->second.end());
        target->queued += found->second.size();
        return cudaSuccess;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return call([&](Lock &) { return context->graphs.erase(graph) ? cudaSuccess : no_graph(graph); });
}

/* Launches of the graph that are still queued are not affected. */
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance)
{
    return call([&](Lock &) { return context->instances.erase(instance) ? cudaSuccess : no_graph(instance); });
}
