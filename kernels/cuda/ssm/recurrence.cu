/* Mamba-2's recurrence and gate, for one bundle of channels.
 *
 * A lane keeps 16 states of two channels in registers. A warp has the same states of the whole bundle, so it reads B
 * and C as broadcasts, and the warps' partial outputs are added in shared memory. If a channel has more states than the
 * block holds, the rows are run again for each slab of states. */
#include "kernels/cuda/ssm/scan.h"
#include "kernels/cuda/ssm/ssm.cuh"

static constexpr int WARPS = 8, THREADS = WARPS * WARP, WARP_STATES = 16, SLAB = WARPS * WARP_STATES;
static_assert(THREADS == 2 * SLAB, "a thread fetches one number of B or C from each row");

/* Rows are taken in rounds, and the next round is fetched while this one is computed. Each warp loads the inputs and
 * writes the outputs of one row. */
static constexpr int ROUND = WARPS;

struct alignas(16) step_input {
    float inputs[2], decays[2];
};

struct shared_state {
    float4 vectors[ROUND][2][SLAB / 4]; /* B and C */
    step_input step_inputs[ROUND][WARP];
    float2 partials[ROUND][WARPS][WARP];
};

/* A lane's two channels are WARP apart. Those past the bundle's end repeat its first channel, and are not written. */
struct bundle {
    int group, first, count;
    int offsets[2], heads[2];
    float A_logs[2], Ds[2];
};

/* The values of a round that one thread fetches. */
struct fetched {
    float vector[ROUND];
    float x[2], steps[2], gates[2];
};

DEVICE bundle find_bundle(const scan_arguments &a)
{
    int in_group = howmany(a.group_width, BUNDLE), group = blockIdx.x / in_group, at = blockIdx.x % in_group * BUNDLE;
    bundle own = { group, group * a.group_width + at, MIN(a.group_width - at, (int)BUNDLE), {}, {}, {}, {} };
#pragma unroll
    for (int i = 0; i < 2; i++) {
        int offset = i * WARP + threadIdx.x % WARP;
        own.offsets[i] = offset < own.count ? offset : 0;
        own.heads[i] = (own.first + own.offsets[i]) / a.shape.head_dim;
        own.A_logs[i] = a.A_log[own.heads[i]];
        own.Ds[i] = a.D[own.heads[i]];
    }
    return own;
}

DEVICE bool has_channel(const bundle &own, int i)
{
    return i * WARP + (int)threadIdx.x % WARP < own.count;
}

DEVICE fetched fetch_round(const scan_arguments &a, const bundle &own, int slab, int first_row, int rows)
{
    fetched got = {};
    int state = slab + threadIdx.x % SLAB, warp = threadIdx.x / WARP;
    int column = 2 * a.width + (threadIdx.x / SLAB * a.shape.groups + own.group) * a.shape.d_state + state;
#pragma unroll
    for (int row = 0; row < ROUND; row++)
        if (row < rows && state < a.shape.d_state)
            got.vector[row] = __ldcg(a.x + (size_t)(first_row + row) * a.stride + column);
    if (warp < rows) {
        const float *row = a.x + (size_t)(first_row + warp) * a.stride;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            got.gates[i] = __ldcg(row + own.first + own.offsets[i]);
            got.x[i] = __ldcg(row + a.width + own.first + own.offsets[i]);
            got.steps[i] = __ldcg(row + a.width + a.convolved + own.heads[i]);
        }
    }
    return got;
}

DEVICE void publish_round(shared_state &shared, const bundle &own, const fetched &got)
{
#pragma unroll
    for (int row = 0; row < ROUND; row++)
        ((float *)shared.vectors[row])[threadIdx.x] = got.vector[row];
    step_input made;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        made.inputs[i] = got.steps[i] * got.x[i];
        made.decays[i] = expf(-expf(own.A_logs[i]) * got.steps[i]);
    }
    shared.step_inputs[threadIdx.x / WARP][threadIdx.x % WARP] = made;
}

DEVICE void advance(shared_state &shared, int row, float (&states)[WARP_STATES][2])
{
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    step_input by = shared.step_inputs[row][lane];
    float y[2] = {};
#pragma unroll
    for (int quad = 0; quad < WARP_STATES / 4; quad++) {
        int at = warp * (WARP_STATES / 4) + quad;
        float4 b = shared.vectors[row][0][at], c = shared.vectors[row][1][at];
        const float writes[4] = { b.x, b.y, b.z, b.w }, reads[4] = { c.x, c.y, c.z, c.w };
#pragma unroll
        for (int j = 0; j < 4; j++) {
#pragma unroll
            for (int i = 0; i < 2; i++) {
                float &state = states[4 * quad + j][i];
                state = by.decays[i] * state + by.inputs[i] * writes[j];
                y[i] += state * reads[j];
            }
        }
    }
    shared.partials[row][warp][lane] = make_float2(y[0], y[1]);
}

DEVICE void write_row(const scan_arguments &a, const shared_state &shared, const bundle &own, const fetched &got,
                      int slab, int first_row)
{
    int row = threadIdx.x / WARP;
    float y[2] = {}, *out = a.out + (size_t)(first_row + row) * a.width + own.first;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        if (slab + warp * WARP_STATES < a.shape.d_state) {
            float2 partial = shared.partials[row][warp][threadIdx.x % WARP];
            y[0] += partial.x;
            y[1] += partial.y;
        }
    }
#pragma unroll
    for (int i = 0; i < 2; i++) {
        if (has_channel(own, i)) {
            float gate = silu(got.gates[i]);
            out[own.offsets[i]] = y[i] * gate + (slab ? out[own.offsets[i]] : own.Ds[i] * got.x[i] * gate);
        }
    }
}

DEVICE void run_segment(const scan_arguments &a, const bundle &own, const ssm_segment &segment, int slab)
{
    shared_state &shared = *(shared_state *)shared_memory();
    int warp = threadIdx.x / WARP, first_state = slab + warp * WARP_STATES, own_states = a.shape.d_state - first_state;
    size_t start = (size_t)own.first * a.shape.d_state + first_state * own.count + threadIdx.x % WARP;
    fetched next = fetch_round(a, own, slab, segment.first_row, segment.rows);
    float states[WARP_STATES][2];
#pragma unroll
    for (int j = 0; j < WARP_STATES; j++)
#pragma unroll
        for (int i = 0; i < 2; i++)
            states[j][i] = segment.from && j < own_states && has_channel(own, i)
                               ? segment.from[start + j * own.count + i * WARP]
                               : 0;

    for (int first = segment.first_row, left = segment.rows; left > 0; first += ROUND, left -= ROUND) {
        fetched got = next;
        publish_round(shared, own, got);
        __syncthreads();
        next = fetch_round(a, own, slab, first + ROUND, left - ROUND);
        for (int row = 0; row < MIN(left, ROUND) && own_states > 0; row++)
            advance(shared, row, states);
        __syncthreads();
        if (warp < left)
            write_row(a, shared, own, got, slab, first);
    }

#pragma unroll
    for (int j = 0; j < WARP_STATES; j++)
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (j < own_states && has_channel(own, i))
                segment.to[start + j * own.count + i * WARP] = states[j][i];
}

static __global__ void __launch_bounds__(THREADS) recur(scan_arguments a)
{
    begin_kernel();
    bundle own = find_bundle(a);
    for_chain(a.conv.segments, [&](const ssm_segment &segment) {
        for (int slab = 0; slab < a.shape.d_state; slab += SLAB)
            run_segment(a, own, segment, slab);
    });
}

const struct kernel scan_recur = { "scan_recur", KERNEL_ENTRY(recur), THREADS };
const unsigned scan_recur_shared = sizeof(shared_state);
