/* grid.cc: runs a launch, one block after another and each warp as far as it can go alone.
 *
 * No schedule is further from the lock step of a real card, so a missing barrier shows as wrong numbers, in this order
 * or in its reverse. */
#include "knobs.h"
#include "sanitizer.h"
#include "threads.h"

#include <stdio.h>
#include <sys/mman.h>

uint3 blockIdx;
dim3 blockDim, gridDim;

namespace emu
{

Warp warp;
Thread *running;
uint8_t *shared_start;

namespace
{

constexpr size_t SHARED_ALIGNMENT = 128;
constexpr uint64_t NO_BARRIER = 0;

Thread threads[MAX_THREADS], scheduler;
uint32_t chained[MAX_THREADS / LANES]; /* the lanes of each warp that `next` now runs through */
const Entry *kernel;
const void *kernel_argument;
size_t shared_size;
bool reversed, overlaps, in_grid;

SyncPoint sync_point_of(uint64_t key)
{
    return (SyncPoint)(key & 0xff);
}

unsigned line_of(uint64_t key)
{
    return (uint32_t)key >> 8;
}

unsigned first_of(uint32_t lanes)
{
    return reversed ? LANES - 1 - __builtin_clz(lanes) : __builtin_ctz(lanes);
}

void thread_body()
{
    fiber_started();
    for (;;) {
        running->awaited = false;
        kernel->invoke(kernel_argument);
        if (overlaps && !running->awaited)
            fault(cudaErrorLaunchFailure, "the thread ended without awaiting the earlier launches");
        forget_copies();
        arrive(EXIT, 0, WHOLE_WARP);
    }
}

/* Runs each of the lanes to its next sync point. */
void advance(unsigned warp_index, uint32_t lanes)
{
    Thread *base = &threads[warp_index * LANES];
    for (uint32_t rest = chained[warp_index] == lanes ? 0 : lanes; rest;) {
        unsigned lane = first_of(rest);
        rest &= ~(1U << lane);
        base[lane].next = rest ? &base[first_of(rest)] : &scheduler;
    }
    chained[warp_index] = lanes;
    running = &base[first_of(lanes)];
    fiber_switch(&scheduler.fiber, &running->fiber);
}

uint32_t lanes_at(uint64_t key)
{
    uint64_t differences = 0;
    for (uint64_t other : warp.keys)
        differences |= other ^ key;
    if (!differences)
        return WHOLE_WARP;
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++)
        lanes |= uint32_t{ warp.keys[lane] == key } << lane;
    return lanes;
}

/* Completes the sync points that all their lanes have reached, and returns those lanes. `stuck` gets one that waits. */
uint32_t complete_sync_points(uint32_t &alive, uint64_t &barrier, uint64_t &stuck)
{
    uint32_t released = 0;
    for (uint32_t rest = alive; rest;) {
        uint64_t key = warp.keys[__builtin_ctz(rest)];
        uint32_t lanes = lanes_at(key) & rest, mask = key >> 32;
        SyncPoint sync_point = sync_point_of(key);
        rest &= ~lanes;
        if (sync_point == EXIT) {
            alive &= ~lanes;
        } else if (sync_point == BARRIER) {
            if (barrier != NO_BARRIER && barrier != key)
                fault(cudaErrorLaunchFailure, "divergent barrier: lines %u and %u", line_of(barrier), line_of(key));
            barrier = key;
        } else if (lanes == mask || (sync_point == SYNC_WARP &&
                                     lanes == (mask & alive & ~lanes_at(sync_point_key(EXIT, 0, WHOLE_WARP))))) {
            complete_sync_point(sync_point, lanes);
            released |= lanes;
        } else {
            stuck = key;
        }
    }
    return released;
}

/* Runs a warp until all its lanes have ended or wait at the block's barrier. */
void run_warp(unsigned index, uint32_t &alive, uint64_t &barrier)
{
    uint64_t stuck = 0;
    for (uint32_t ready = alive; ready; ready = complete_sync_points(alive, barrier, stuck)) {
        advance(index, ready);
        stuck = 0;
    }
    if (stuck)
        fault(cudaErrorLaunchFailure, "divergent warp: in warp %u, lanes %08x came to line %u, whose mask is %08x",
              index, lanes_at(stuck) & alive, line_of(stuck), (uint32_t)(stuck >> 32));
}

void run_block()
{
    unsigned warps = (blockDim.x + LANES - 1) / LANES;
    uint32_t alive[MAX_THREADS / LANES];
    for (unsigned i = 0; i < warps; i++)
        alive[i] = (i + 1) * LANES <= blockDim.x ? WHOLE_WARP : (1U << blockDim.x % LANES) - 1;
    size_t even = round_up(shared_size, 2), whole = round_up(shared_size, SHARED_ALIGNMENT);
    poison(shared_start, whole);

    uint64_t barrier;
    do {
        barrier = NO_BARRIER;
        for (unsigned turn = 0; turn < warps; turn++) {
            unsigned i = reversed ? warps - 1 - turn : turn;
            run_warp(i, alive[i], barrier);
        }
    } while (barrier != NO_BARRIER);
    if (!still_poisoned(shared_start + even, whole - even))
        fault(cudaErrorIllegalAddress, "a write fell past the %zu bytes of shared memory", shared_size);
}

/* Shared memory ends as near to unmapped pages as its alignment allows. */
void place_shared_memory(size_t size)
{
    constexpr size_t ROOM = round_up(MAX_SHARED, GRANULE), GUARD = 16 << 20;
    static uint8_t *room;
    if (!room) {
        auto *all = (uint8_t *)mmap(nullptr, GUARD + ROOM + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (all == MAP_FAILED || mprotect(all + GUARD, ROOM, PROT_READ | PROT_WRITE) < 0)
            fault(cudaErrorLaunchFailure, "the host has no room for shared memory");
        room = all + GUARD;
    }
    shared_size = size;
    shared_start = room + ROOM - round_up(size, SHARED_ALIGNMENT);
    forbid(room, ROOM);
    allow(shared_start, size);
}

} // namespace

void run_grid(const Command &launch, const void *argument)
{
    kernel = (const Entry *)((uintptr_t)&origin + launch.entry); // NOLINT(performance-no-int-to-ptr)
    kernel_argument = argument;
    reversed = knobs().reversed;
    overlaps = launch.overlaps;
    gridDim = launch.grid;
    blockDim = dim3(launch.threads);
    place_shared_memory(launch.shared);
    for (static unsigned made; made < launch.threads; made++) {
        threads[made].index = { made, 0, 0 };
        threads[made].lane = made % LANES;
        fiber_make(&threads[made].fiber, thread_body);
    }

    in_grid = true;
    uint64_t plane = uint64_t{ gridDim.x } * gridDim.y, blocks = plane * gridDim.z;
    for (uint64_t turn = 0; turn < blocks; turn++) {
        uint64_t i = reversed ? blocks - 1 - turn : turn;
        blockIdx = { (unsigned)(i % gridDim.x), (unsigned)(i % plane / gridDim.x), (unsigned)(i / plane) };
        run_block();
    }
    in_grid = false;
}

void check_shared_chunk(const void *pointer, const char *instruction)
{
    size_t offset = (uintptr_t)pointer - (uintptr_t)shared_start;
    if (offset > shared_size || offset + 16 > shared_size)
        fault(cudaErrorIllegalAddress, "%s at offset %td of %zu bytes of shared memory", instruction, (ptrdiff_t)offset,
              shared_size);
    if (offset % 16)
        fault(cudaErrorMisalignedAddress, "%s at misaligned offset %zu of shared memory", instruction, offset);
}

void describe_place(char *text, size_t size)
{
    if (!kernel) {
        snprintf(text, size, "before any kernel");
        return;
    }
    /* Compilers end a signature with "[with auto KERNEL = name]" or "[KERNEL = &name]". */
    const char *name = strchr(kernel->signature(), '=') + 1;
    name += strspn(name, " &");
    int length = (int)strlen(name) - 1;
    if (!in_grid)
        snprintf(text, size, "in or before kernel %.*s", length, name);
    else if (running == &scheduler)
        snprintf(text, size, "kernel %.*s, block (%u, %u, %u)", length, name, blockIdx.x, blockIdx.y, blockIdx.z);
    else
        snprintf(text, size, "kernel %.*s, block (%u, %u, %u), thread %u", length, name, blockIdx.x, blockIdx.y,
                 blockIdx.z, running->index.x);
}

} // namespace emu
