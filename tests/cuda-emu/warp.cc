/* warp.cc: the operations that the lanes of a warp do together. */
#include "knobs.h"
#include "threads.h"

namespace emu
{

static void shuffle(uint32_t lanes)
{
    for (int lane = 0; lane < LANES; lane++) {
        if (!(lanes >> lane & 1))
            continue;
        unsigned source = warp.sources[lane];
        if (!(lanes >> source & 1))
            fault(cudaErrorLaunchFailure, "lane %d shuffles from lane %u, outside the mask %08x", lane, source, lanes);
        warp.results[lane] = warp.values[source];
    }
}

static void give_all(uint32_t lanes, uint64_t result)
{
    for (uint32_t rest = lanes; rest; rest &= rest - 1)
        warp.results[__builtin_ctz(rest)] = result;
}

static void ballot(uint32_t lanes)
{
    uint32_t votes = 0;
    for (int lane = 0; lane < LANES; lane++)
        votes |= uint32_t{ warp.values[lane] != 0 } << lane;
    give_all(lanes, votes & lanes);
}

static void multiply(SyncPoint sync_point)
{
    if (sync_point == MMA_BF16)
        host_ptx::mma<host_ptx::widen_bf16>(warp.fragments);
    else
        host_ptx::mma<host_ptx::widen_f16>(warp.fragments);
    static const bool wrong = knobs().wrong_arithmetic;
    if (wrong)
        for (auto &sums : warp.fragments.c)
            sums[0] = -sums[0];
}

static void reduce(uint32_t lanes)
{
    auto total = (int64_t)warp.values[__builtin_ctz(lanes)];
    auto *combine = warp.combiners[__builtin_ctz(lanes)];
    for (uint32_t rest = lanes & (lanes - 1); rest; rest &= rest - 1)
        total = combine(total, (int64_t)warp.values[__builtin_ctz(rest)]);
    give_all(lanes, total);
}

static void load_matrices(bool transposed)
{
    for (const uint16_t *row : warp.rows)
        check_shared_chunk(row, "ldmatrix");
    host_ptx::load_matrices(warp.fragments.a, warp.rows, transposed);
}

void complete_sync_point(SyncPoint sync_point, uint32_t lanes)
{
    switch (sync_point) {
    case SHUFFLE:
        return shuffle(lanes);
    case BALLOT:
        return ballot(lanes);
    case REDUCE:
        return reduce(lanes);
    case MMA_BF16:
    case MMA_F16:
        return multiply(sync_point);
    case LOAD:
    case LOAD_TRANSPOSED:
        return load_matrices(sync_point == LOAD_TRANSPOSED);
    default:
        return;
    }
}

} // namespace emu
