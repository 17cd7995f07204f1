/* kernels.cu: trials of what a kernel may do. */
#include "trial.h"

template <int OTHER> static __global__ void read_other_warp(Job job)
{
    int *shared = (int *)shared_memory();
    shared[threadIdx.x] = (int)threadIdx.x;
    if (!job.planted)
        __syncthreads();
    job.data[threadIdx.x] = shared[OTHER];
}

TRIAL(missing_barrier)
{
    int *data = device_ints(64);
    launch(KERNEL_ENTRY(read_other_warp<63>), { 1, 64, 256 }, { data, planted });
    expect(fetch(data, 64) == std::vector<int>(64, 63));
}

TRIAL(missing_barrier_after_first_thread)
{
    int *data = device_ints(64);
    launch(KERNEL_ENTRY(read_other_warp<0>), { 1, 64, 256 }, { data, planted });
    expect(fetch(data, 64) == std::vector<int>(64, 0));
}

static __global__ void note_turn(Job job)
{
    job.data[1 + atomicAdd(job.data, 1)] = (int)(blockIdx.x * blockDim.x + threadIdx.x);
}

/* With the planted fault, it expects the reverse order. */
TRIAL(order)
{
    int *data = counting_ints(97);
    launch(KERNEL_ENTRY(note_turn), { 2, 48 }, { data });
    std::vector<int> turns = fetch(data, 97);
    for (int i = 0; i < 96; i++)
        expect(turns[1 + i] == (planted ? 95 - i : i));
}

static __global__ void write_next(Job job)
{
    job.data[threadIdx.x + job.planted] = 7;
}

static __global__ void read_next(Job job)
{
    job.data[0] = job.data[threadIdx.x + job.planted];
}

TRIAL(overrun)
{
    int *data = device_ints(50);
    launch(KERNEL_ENTRY(write_next), { 1, 50 }, { data, planted });
    expect(fetch(data, 50)[49] == 7);
}

TRIAL(overrun_by_reading)
{
    launch(KERNEL_ENTRY(read_next), { 1, 64 }, { counting_ints(64), planted });
    must(cudaDeviceSynchronize());
}

TRIAL(overrun_by_reading_within_alignment)
{
    launch(KERNEL_ENTRY(read_next), { 1, 50 }, { counting_ints(50), planted });
    must(cudaDeviceSynchronize());
}

static __global__ void write_shared(Job job)
{
    ((int *)shared_memory())[threadIdx.x + job.planted] = 7;
}

TRIAL(shared_overrun)
{
    launch(KERNEL_ENTRY(write_shared), { 1, 50, 200 }, { nullptr, planted });
    must(cudaDeviceSynchronize());
}

TRIAL(host_pointer)
{
    launch(KERNEL_ENTRY(write_next), {}, { planted ? pinned_ints(WARP) : device_ints(WARP) });
    must(cudaDeviceSynchronize());
}

TRIAL(freed_memory)
{
    int *data = device_ints(WARP);
    launch(KERNEL_ENTRY(write_next), {}, { data });
    if (!planted)
        must(cudaDeviceSynchronize());
    must(cudaFree(data));
    device_ints(WARP);
    must(cudaDeviceSynchronize());
}

static __global__ void load_vector(Job job)
{
    int4 four = *(const int4 *)(job.data + (job.planted ? 2 : 4));
    job.data[0] = four.w;
}

static __global__ void store_vector(Job job)
{
    *(int2 *)(shared_memory() + (job.planted ? 4 : 8)) = make_int2(1, 2);
}

TRIAL(misaligned_load)
{
    int *data = counting_ints(8);
    launch(KERNEL_ENTRY(load_vector), { 1, 1 }, { data, planted });
    expect(fetch(data, 1)[0] == 7);
}

TRIAL(misaligned_store)
{
    launch(KERNEL_ENTRY(store_vector), { 1, 1, 16 }, { nullptr, planted });
    must(cudaDeviceSynchronize());
}

static __global__ void load_rows(Job job)
{
    uint32_t fragment[4];
    load_matrices(fragment, shared_memory() + threadIdx.x * (job.planted ? 8 : 16));
}

TRIAL(misaligned_matrix)
{
    launch(KERNEL_ENTRY(load_rows), { 1, WARP, 512 }, { nullptr, planted });
    must(cudaDeviceSynchronize());
}

/* The data is a 16 x 16 matrix, a 16 x 8 one, and room for their product, all by rows. */
static __global__ void multiply(Job job)
{
    const int *a = job.data, *b = job.data + 256;
    unsigned g = threadIdx.x / 4, t = threadIdx.x % 4;
    auto pair = [](const int *first, int apart) { return pack_f16((float)first[0], (float)first[apart]); };
    uint32_t fragment[4];
    for (int r = 0; r < 4; r++) {
        int down = job.planted ? r / 2 : r % 2, across = job.planted ? r % 2 : r / 2;
        fragment[r] = pair(&a[(g + 8 * down) * 16 + 2 * t + 8 * across], 1);
    }
    float c[4] = {};
    mma_f16(c, fragment, pair(&b[2 * t * 8 + g], 8), pair(&b[(2 * t + 8) * 8 + g], 8));
    for (int i = 0; i < 4; i++)
        job.data[384 + (g + 8 * (i / 2)) * 8 + 2 * t + i % 2] = (int)c[i];
}

TRIAL(wrong_fragment_index)
{
    int *data = counting_ints(512);
    launch(KERNEL_ENTRY(multiply), {}, { data, planted });
    std::vector<int> all = fetch(data, 512);
    for (int place = 0; place < 128; place++) {
        int sum = 0;
        for (int k = 0; k < 16; k++)
            sum += all[place / 8 * 16 + k] * all[256 + k * 8 + place % 8];
        expect(all[384 + place] == sum);
    }
}

/* The last warp leaves at once, which a barrier allows. */
static __global__ void part_ways(Job job)
{
    if (threadIdx.x >= 2 * WARP)
        return;
    if (job.planted && threadIdx.x < WARP) // NOLINT(bugprone-branch-clone)
        __syncthreads();
    else
        __syncthreads();
}

TRIAL(divergent_barrier)
{
    launch(KERNEL_ENTRY(part_ways), { 1, 3 * WARP }, { nullptr, planted });
    must(cudaDeviceSynchronize());
}

static __global__ void shuffle_by_half(Job job)
{
    if (threadIdx.x < 16)
        job.data[threadIdx.x] = __shfl_xor_sync(job.planted ? ALL_LANES : 0xffff, job.data[threadIdx.x], 1);
    job.data[threadIdx.x] = __shfl_xor_sync(ALL_LANES, job.data[threadIdx.x], 16);
}

TRIAL(divergent_shuffle)
{
    int *data = counting_ints(WARP);
    launch(KERNEL_ENTRY(shuffle_by_half), {}, { data, planted });
    std::vector<int> values = fetch(data, WARP);
    expect(values[0] == 16 && values[16] == 1);
}

static __global__ void leave_early(Job job)
{
    if (threadIdx.x == 5)
        return;
    __syncwarp();
    if (job.planted)
        warp_sum(1);
}

TRIAL(lane_leaves_before_shuffle)
{
    launch(KERNEL_ENTRY(leave_early), {}, { nullptr, planted });
    must(cudaDeviceSynchronize());
}

/* With the planted fault, a block relies on what the previous block left in shared memory. */
static __global__ void read_fresh_shared(Job job)
{
    auto *shared = (float *)shared_memory();
    if (!job.planted || blockIdx.x == 0)
        *shared = 0;
    job.data[blockIdx.x] = isnan(*shared);
}

TRIAL(fresh_shared_memory)
{
    int *data = device_ints(2);
    launch(KERNEL_ENTRY(read_fresh_shared), { 2, 1, 4 }, { data, planted });
    expect(fetch(data, 2) == std::vector<int>(2, 0));
}

enum Mistake { WAITS_FOR_TOO_FEW, READS_OLD_CONTENT, FORGETS_TO_COMMIT, MISALIGNS };

template <Mistake MISTAKE> static __global__ void copy_in_stages(Job job)
{
    auto mistakes = [&](Mistake mistake) { return job.planted && MISTAKE == mistake; };
    int *stages = (int *)shared_memory();
    stages[4] = 100;
    int old = stages[4];
    copy_async(stages, job.data + (mistakes(MISALIGNS) ? 2 : 4));
    if (!mistakes(FORGETS_TO_COMMIT))
        copies_commit();
    copy_async(stages + 4, job.data);
    copies_commit();
    if (mistakes(READS_OLD_CONTENT))
        old = stages[4];
    if (mistakes(WAITS_FOR_TOO_FEW))
        copies_wait<2>();
    else
        copies_wait<1>();
    job.data[8] = old + stages[1];
    copies_wait<0>();
}

template <Mistake MISTAKE> static void try_stages(bool planted)
{
    int *data = counting_ints(9);
    launch(KERNEL_ENTRY(copy_in_stages<MISTAKE>), { 1, 1, 32 }, { data, planted });
    expect(fetch(data, 9)[8] == 105);
}

static Trial stage_trials[] = {
    { "copy_not_awaited", try_stages<WAITS_FOR_TOO_FEW> },
    { "copy_over_live_data", try_stages<READS_OLD_CONTENT> },
    { "copy_not_committed", try_stages<FORGETS_TO_COMMIT> },
    { "misaligned_copy", try_stages<MISALIGNS> },
};
