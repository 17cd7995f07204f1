/* threads.h: a kernel's threads, and their sync points: barriers and the operations that a warp does together.
 *
 * One warp runs at a time, lane after lane. A lane leaves its operands in `warp` and hands over to the next. After the
 * last, the scheduler does the operation once for them all, and each finds its result there when it resumes. */
#pragma once

#include "arithmetic.h"
#include "card.h"
#include "fiber.h"

struct uint3 {
    unsigned x, y, z;
};

extern uint3 blockIdx;
extern dim3 blockDim, gridDim;

namespace emu
{

using host_ptx::LANES;
constexpr uint32_t WHOLE_WARP = 0xffffffff;

enum SyncPoint : uint8_t {
    EXIT,
    BARRIER,
    SYNC_WARP,
    SHUFFLE,
    BALLOT,
    REDUCE,
    MMA_BF16,
    MMA_F16,
    LOAD,
    LOAD_TRANSPOSED
};

/* Lanes are at the same sync point if their keys are equal. */
constexpr uint64_t sync_point_key(SyncPoint sync_point, int line, uint32_t mask)
{
    return uint64_t{ mask } << 32 | (uint32_t)line << 8 | sync_point;
}

struct Warp {
    host_ptx::Fragments fragments; /* `a` also takes the results of ldmatrix */
    uint64_t keys[LANES];
    uint64_t values[LANES], results[LANES];
    unsigned sources[LANES];
    const uint16_t *rows[LANES];
    int64_t (*combiners[LANES])(int64_t, int64_t);
};

struct Thread {
    Fiber fiber;
    Thread *next;
    uint3 index;
    unsigned lane;
    bool awaited; /* the earlier launches */
};

extern Warp warp;
extern Thread *running;
extern uint8_t *shared_start;

/* Returns the lane, which is cheaper to read again than to keep. */
EMU_INLINE unsigned arrive(SyncPoint sync_point, int line, uint32_t mask)
{
    Thread *self = running, *next = self->next;
    warp.keys[self->lane] = sync_point_key(sync_point, line, mask);
    running = next;
    fiber_switch(&self->fiber, &next->fiber);
    return running->lane;
}

/* Does the operation that the `lanes` have all stopped for. */
void complete_sync_point(SyncPoint sync_point, uint32_t lanes);

/* Faults unless it points to 16 aligned bytes of the block's shared memory. */
void check_shared_chunk(const void *pointer, const char *instruction);

/* cp.async, for the running thread. */
void start_copy(void *to, const void *from, bool wanted);
void commit_copies();
void await_copies(size_t pending_groups);
void forget_copies();

} // namespace emu
