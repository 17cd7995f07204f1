/* memory.cc: allocations, and the copies and fills that are queued on them. */
#include "knobs.h"
#include "runtime.h"
#include "sanitizer.h"

#include <algorithm>
#include <sys/mman.h>

namespace emu
{

std::shared_ptr<Allocation> find_allocation(const Allocations &all, const void *pointer)
{
    auto after = all.upper_bound((const char *)pointer);
    if (after == all.begin())
        return nullptr;
    const auto &found = std::prev(after)->second;
    return (uintptr_t)pointer - (uintptr_t)found->start < found->size ? found : nullptr;
}

void release_pinned(const Allocation &allocation)
{
    size_t whole = round_up(allocation.size, GRANULE), kept = allocation.size / 8 * 8;
    allow(allocation.start + kept, whole - kept);
    munmap(allocation.start, whole);
}

static size_t free_bytes()
{
    return knobs().memory - std::min(knobs().memory, context->allocated + knobs().context_bytes + taken_by_others());
}

/* The whole address range is used before any address is reused, so that freed memory faults for a long time. */
static char *find_addresses(size_t size)
{
    constexpr size_t GAP = 1 << 20;
    static size_t cursor = GAP;
    size_t whole = round_up(size, GRANULE);
    char *base = (char *)DEVICE_START; // NOLINT(performance-no-int-to-ptr)
    for (int laps = 0; laps < 2;) {
        auto next = context->device.lower_bound(base + cursor - GAP);
        if (cursor + whole + GAP > DEVICE_SPAN) {
            cursor = GAP;
            laps++;
        } else if (next != context->device.end() && next->first < base + cursor + whole + GAP + GRANULE) {
            cursor = round_up(next->first + next->second->size - base, GRANULE) + GAP;
        } else {
            cursor += whole + GAP;
            return base + cursor - GAP - round_up(size, ALLOCATION_ALIGNMENT);
        }
    }
    return nullptr;
}

/* Records in the task which allocation holds the bytes. Returns false if no single one does. */
static bool claim(Task &task, const Allocations &all, const void *pointer, size_t size)
{
    auto allocation = find_allocation(all, pointer);
    if (!allocation || size > (size_t)(allocation->start + allocation->size - (const char *)pointer))
        return false;
    task.used.push_back(allocation);
    return true;
}

static cudaError_t claim_device(Task &task, const void *pointer, size_t size)
{
    if (claim(task, context->device, pointer, size))
        return cudaSuccess;
    return refuse(cudaErrorInvalidValue, "the %zu bytes at %p are not within an allocation of the device", size,
                  pointer);
}

/* Pageable memory is staged at once on its way to the device, while pinned memory is read when the copy runs. */
static cudaError_t claim_host(Task &task, const char *pointer, size_t size, Stream &stream)
{
    if (on_device(pointer) || !pointer)
        return refuse(cudaErrorInvalidValue, "a copy takes %p for the host's memory", pointer);
    if (find_allocation(context->pinned, pointer))
        return claim(task, context->pinned, pointer, size)
                   ? cudaSuccess
                   : refuse(cudaErrorInvalidValue, "the %zu bytes at %p overrun their pinned memory", size, pointer);
    if (stream.capture)
        return invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported, "a copy of pageable memory");
    if (task.command.verb == Verb::WRITE)
        task.bytes.assign(pointer, pointer + size);
    return cudaSuccess;
}

static cudaError_t queue_copy(char *to, const char *from, size_t size, cudaMemcpyKind kind, cudaStream_t handle)
{
    auto stream = find_stream(handle);
    if (!stream)
        return cudaErrorInvalidResourceHandle;
    if (kind < cudaMemcpyHostToDevice || kind > cudaMemcpyDeviceToDevice)
        return refuse(cudaErrorInvalidMemcpyDirection, "a copy of kind %d", kind);
    if (!size)
        return cudaSuccess;
    Verb verb = kind == cudaMemcpyHostToDevice ? Verb::WRITE : kind == cudaMemcpyDeviceToHost ? Verb::READ : Verb::COPY;
    Task task = { { verb, to, from, size } };
    if (cudaError_t error = verb == Verb::READ ? claim_host(task, to, size, *stream) : claim_device(task, to, size))
        return error;
    if (cudaError_t error =
            verb == Verb::WRITE ? claim_host(task, from, size, *stream) : claim_device(task, from, size))
        return error;
    if (verb == Verb::COPY && to < from + size && from < to + size)
        return refuse(cudaErrorInvalidValue, "the two sides of a copy overlap");
    return submit(handle, std::move(task));
}

} // namespace emu

using namespace emu;

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    return call([&](Lock &) {
        *available = free_bytes();
        *total = knobs().memory;
        return cudaSuccess;
    });
}

cudaError_t cudaMalloc(void **pointer, size_t size)
{
    return call([&](Lock &) {
        if (cudaError_t error = check_not_capturing("cudaMalloc"))
            return error;
        char *start = size && size <= free_bytes() ? find_addresses(size) : nullptr;
        if (size && !start)
            return cudaErrorMemoryAllocation;
        if (start) {
            context->device[start] = std::make_shared<Allocation>(Allocation{ start, size });
            context->allocated += size;
            context->mappings.push_back({ Verb::MAP, start, nullptr, size });
        }
        *pointer = start;
        return cudaSuccess;
    });
}

/* CUDA says only that it "may" wait for the device, so this does not. */
cudaError_t cudaFree(void *pointer)
{
    return call([&](Lock &lock) {
        if (cudaError_t error = check_not_capturing("cudaFree"); error || !pointer)
            return error;
        auto found = context->device.find((char *)pointer);
        if (found == context->device.end())
            return refuse(cudaErrorInvalidValue, "cudaFree of %p, which is no allocation", pointer);
        context->allocated -= found->second->size;
        context->mappings.push_back({ Verb::UNMAP, (char *)pointer, nullptr, found->second->size });
        context->device.erase(found);
        send_mappings(lock);
        return sticky_error;
    });
}

cudaError_t cudaMallocHost(void **pointer, size_t size)
{
    return call([&](Lock &) {
        *pointer = nullptr;
        if (cudaError_t error = check_not_capturing("cudaMallocHost"); error || !size)
            return error;
        size_t whole = round_up(size, GRANULE);
        auto *start = (char *)mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED)
            return cudaErrorMemoryAllocation;
        poison(start, round_up(size, 2));
        forbid(start + size, whole - size);
        context->pinned[start] = std::make_shared<Allocation>(Allocation{ start, size });
        *pointer = start;
        return cudaSuccess;
    });
}

cudaError_t cudaFreeHost(void *pointer)
{
    return call([&](Lock &) {
        if (cudaError_t error = check_not_capturing("cudaFreeHost"); error || !pointer)
            return error;
        auto found = context->pinned.find((char *)pointer);
        if (found == context->pinned.end())
            return refuse(cudaErrorInvalidValue, "cudaFreeHost of %p, which is no pinned allocation", pointer);
        release_pinned(*found->second);
        context->pinned.erase(found);
        return cudaSuccess;
    });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t stream)
{
    return call([&](Lock &) { return queue_copy((char *)to, (const char *)from, size, kind, stream); });
}

/* This waits only where CUDA promises to: not for copies within the device, nor once pageable memory has been
 * staged. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind kind)
{
    return call([&](Lock &lock) {
        if (cudaError_t error = check_not_capturing("cudaMemcpy"))
            return error;
        if (cudaError_t error = queue_copy((char *)to, (const char *)from, size, kind, nullptr))
            return error;
        auto stream = find_stream(nullptr);
        bool waits = kind == cudaMemcpyDeviceToHost || find_allocation(context->pinned, from);
        return waits ? reach(lock, { stream, stream->queued }) : cudaSuccess;
    });
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t stream)
{
    return call([&](Lock &) {
        Task task = { { Verb::FILL, (char *)to, nullptr, size, byte } };
        cudaError_t error = size ? claim_device(task, to, size) : cudaSuccess;
        return error || !size ? error : submit(stream, std::move(task));
    });
}
