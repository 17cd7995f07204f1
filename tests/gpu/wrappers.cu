/* wrappers.cu: each lane gives random words to a wrapper, and the host works out what it should get back. */
#include "tests/gpu/wrappers.h"

#include "kernels/cuda/runtime/warp.cuh"
#include "tests/cuda-emu/arithmetic.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

namespace
{

constexpr int WARPS = 512, WORDS = 12, RESULTS = 4;

/* The words of one warp. A lane's first four are also a row of shared memory, or a chunk to copy. */
struct Sample {
    alignas(16) uint32_t in[WARP][WORDS];
    alignas(16) uint32_t out[WARP][RESULTS];
};

using Words = const uint32_t (&)[WORDS];
using Results = uint32_t (&)[RESULTS];

struct Random {
    uint64_t state = 1;

    uint32_t word()
    {
        state = state * 6364136223846793005 + 1442695040888963407; /* Knuth's, for MMIX */
        return state >> 32;
    }

    float between(float low, float high)
    {
        return low + (high - low) * 0x1p-24F * (float)(word() >> 8);
    }
};

float as_float(uint32_t bits)
{
    return host_ptx::bits_as<float>(bits);
}

/* A check has generate(), run() on the device, and agrees() on the host. These are the defaults. */
struct AnyWords {
    static void generate(uint32_t (&in)[WORDS], Random &random, int /* sample */)
    {
        for (uint32_t &word : in)
            word = random.word();
    }
};

template <typename Check> struct LaneByLane : AnyWords {
    static bool agrees(const Sample &sample)
    {
        for (int lane = 0; lane < WARP; lane++)
            if (!Check::matches(sample.in[lane], sample.out[lane]))
                return false;
        return true;
    }
};

/* In every other sample the values are small integers, whose sums are exact however a GPU rounds. */
template <bool BF16> struct Multiply {
    static void generate(uint32_t (&in)[WORDS], Random &random, int sample)
    {
        auto value = [&] { return sample % 2 ? random.between(-1, 1) : rintf(random.between(-16, 16)); };
        for (int i = 0; i < 6; i++)
            in[i] = BF16 ? host_ptx::pack_bf16(value(), value()) : host_ptx::pack_f16(value(), value());
        for (int i = 6; i < 10; i++)
            in[i] = host_ptx::bits_as<uint32_t>(value());
    }

    DEVICE void run(Words in, Results out)
    {
        uint32_t a[4] = { in[0], in[1], in[2], in[3] };
        float c[4];
        for (int i = 0; i < 4; i++)
            c[i] = __uint_as_float(in[6 + i]);
        if (BF16)
            mma_bf16(c, a, in[4], in[5]);
        else
            mma_f16(c, a, in[4], in[5]);
        for (int i = 0; i < 4; i++)
            out[i] = __float_as_uint(c[i]);
    }

    static bool agrees(const Sample &sample)
    {
        constexpr float TOLERANCE = 17 * 0x1p-19F; /* each of 17 terms may lose the last place of a sum up to 17 */
        host_ptx::Fragments warp;
        for (int lane = 0; lane < WARP; lane++) {
            memcpy(warp.a[lane], &sample.in[lane][0], sizeof warp.a[lane]);
            memcpy(warp.b[lane], &sample.in[lane][4], sizeof warp.b[lane]);
            memcpy(warp.c[lane], &sample.in[lane][6], sizeof warp.c[lane]);
        }
        host_ptx::mma<BF16 ? host_ptx::widen_bf16 : host_ptx::widen_f16>(warp);
        for (int lane = 0; lane < WARP; lane++)
            for (int i = 0; i < 4; i++)
                if (!(fabsf(as_float(sample.out[lane][i]) - warp.c[lane][i]) <= TOLERANCE))
                    return false;
        return true;
    }
};

/* Each lane points to a row of its random choice. */
template <bool TRANSPOSED> struct LoadMatrices : AnyWords {
    DEVICE void run(Words in, Results out)
    {
        auto *rows = (uint4 *)shared_memory();
        rows[threadIdx.x] = make_uint4(in[0], in[1], in[2], in[3]);
        __syncthreads();
        if (TRANSPOSED)
            load_matrices_transposed(out, &rows[in[4] % WARP]);
        else
            load_matrices(out, &rows[in[4] % WARP]);
    }

    static bool agrees(const Sample &sample)
    {
        uint16_t halves[WARP][8];
        const uint16_t *rows[WARP];
        for (int lane = 0; lane < WARP; lane++) {
            memcpy(halves[lane], sample.in[lane], sizeof halves[lane]);
            rows[lane] = halves[sample.in[lane][4] % WARP];
        }
        uint32_t expected[WARP][4];
        host_ptx::load_matrices(expected, rows, TRANSPOSED);
        return memcmp(expected, sample.out, sizeof expected) == 0;
    }
};

/* Two groups and an empty one, of which the first may be zeros. */
struct CopyAsync : LaneByLane<CopyAsync> {
    DEVICE void run(Words in, Results out)
    {
        uint4 *first = (uint4 *)shared_memory() + threadIdx.x, *second = first + WARP;
        *first = make_uint4(1, 1, 1, 1);
        __syncthreads();
        copy_async(first, &in[0], in[8] % 2);
        copies_commit();
        copy_async(second, &in[4]);
        copies_commit();
        copies_commit();
        copies_wait<2>();
        uint4 early = *first;
        copies_wait<1>();
        out[0] = early.x - second->x;
        out[1] = early.y - second->y;
        out[2] = early.z - second->z;
        out[3] = early.w - second->w;
    }

    static bool matches(Words in, const uint32_t *out)
    {
        for (int i = 0; i < 4; i++)
            if (out[i] != (in[8] % 2 ? in[i] : 0) - in[4 + i])
                return false;
        return true;
    }
};

/* A third are ties, and a third lie about the range of F16. */
template <bool BF16> struct Pack : LaneByLane<Pack<BF16>> {
    static void generate(uint32_t (&in)[WORDS], Random &random, int sample)
    {
        constexpr uint32_t HALF_PLACE = BF16 ? 0x8000 : 0x1000;
        for (uint32_t &word : in) {
            word = random.word();
            if (sample % 3)
                word = (word & 0x807fffff) | (100 + random.word() % 45) << 23;
            if (sample % 3 == 2)
                word = (word & -HALF_PLACE) | HALF_PLACE;
        }
    }

    DEVICE void run(Words in, Results out)
    {
        float low = __uint_as_float(in[0]), high = __uint_as_float(in[1]);
        out[0] = BF16 ? pack_bf16(low, high) : pack_f16(low, high);
    }

    static bool matches(Words in, const uint32_t *out)
    {
        return out[0] == (BF16 ? host_ptx::pack_bf16 : host_ptx::pack_f16)(as_float(in[0]), as_float(in[1]));
    }
};

struct Widen : LaneByLane<Widen> {
    DEVICE void run(Words in, Results out)
    {
        out[0] = __float_as_uint(widen_f16(in[0]));
    }

    static bool matches(Words in, const uint32_t *out)
    {
        float expected = host_ptx::widen_f16(in[0]);
        return isnan(expected) ? isnan(as_float(out[0])) : out[0] == host_ptx::bits_as<uint32_t>(expected);
    }
};

/* Any bits; numbers of like size; a subnormal times a large number; and sums that are subnormal themselves. */
struct Fma : LaneByLane<Fma> {
    static void generate(uint32_t (&in)[WORDS], Random &random, int sample)
    {
        static const uint32_t kept[4][3] = { { 0xffff, 0xffff, 0xffff },
                                             { 0x81ff, 0x81ff, 0x83ff },
                                             { 0x807f, 0x83ff, 0x8000 },
                                             { 0x807f, 0x81ff, 0x807f } };
        static const uint32_t set[4][3] = { {}, { 0x3e00, 0x3e00, 0x3c00 }, { 0, 0x7800, 0 }, { 0, 0x3e00, 0 } };
        for (int i = 0; i < 3; i++)
            in[i] = (random.word() & kept[sample % 4][i] * 0x10001) | set[sample % 4][i] * 0x10001;
    }

    DEVICE void run(Words in, Results out)
    {
        out[0] = fma_bf16(in[0], in[1], in[2]);
    }

    static bool matches(Words in, const uint32_t *out)
    {
        return out[0] == host_ptx::fma_bf16(in[0], in[1], in[2]);
    }
};

/* These are not wrappers, but the emulator implements them too. The CUDA programming guide defines the results. */
struct Shuffles : AnyWords {
    DEVICE void run(Words in, Results out)
    {
        out[0] = __shfl_sync(ALL_LANES, in[0], (int)(in[1] % 64), 8);
        out[1] = __shfl_xor_sync(ALL_LANES, in[0], 9, 8);
        out[2] = __shfl_up_sync(ALL_LANES, in[0], 3, 16);
        out[3] = __shfl_down_sync(ALL_LANES, in[0], 5, 16);
    }

    static bool agrees(const Sample &sample)
    {
        for (unsigned lane = 0; lane < WARP; lane++) {
            unsigned sources[] = { lane / 8 * 8 + sample.in[lane][1] % 8, lane & 8 ? lane ^ 9 : lane,
                                   lane % 16 < 3 ? lane : lane - 3, lane % 16 > 10 ? lane : lane + 5 };
            for (int i = 0; i < 4; i++)
                if (sample.out[lane][i] != sample.in[sources[i]][0])
                    return false;
        }
        return true;
    }
};

struct Votes : AnyWords {
    DEVICE void run(Words in, Results out)
    {
        out[0] = __ballot_sync(ALL_LANES, (int)(in[0] & 4));
        out[1] = __reduce_add_sync(ALL_LANES, in[0]);
        out[2] = __reduce_max_sync(ALL_LANES, in[0]);
        out[3] = __reduce_min_sync(ALL_LANES, (int)in[0]);
    }

    static bool agrees(const Sample &sample)
    {
        uint32_t expected[] = { 0, 0, 0, INT32_MAX };
        for (int lane = 0; lane < WARP; lane++) {
            uint32_t word = sample.in[lane][0];
            expected[0] |= (word >> 2 & 1) << lane;
            expected[1] += word;
            expected[2] = word > expected[2] ? word : expected[2];
            expected[3] = (int)word < (int)expected[3] ? word : expected[3];
        }
        for (const auto &out : sample.out)
            if (memcmp(out, expected, sizeof expected) != 0)
                return false;
        return true;
    }
};

struct AndXor : LaneByLane<AndXor> {
    DEVICE void run(Words in, Results out)
    {
        out[0] = and_xor(in[0], in[1], in[2]);
    }

    static bool matches(Words in, const uint32_t *out)
    {
        return out[0] == ((in[0] & in[1]) ^ in[2]);
    }
};

struct BytePerm : LaneByLane<BytePerm> {
    DEVICE void run(Words in, Results out)
    {
        out[0] = __byte_perm(in[0], in[1], in[2]);
    }

    static bool matches(Words in, const uint32_t *out)
    {
        for (int i = 0; i < 4; i++)
            if (((const uint8_t *)out)[i] != ((const uint8_t *)in)[in[2] >> 4 * i & 7])
                return false;
        return true;
    }
};

struct Arguments {
    Sample *samples;
};

template <typename Check> __global__ void try_wrapper(Arguments arguments)
{
    Sample &sample = arguments.samples[blockIdx.x];
    Check::run(sample.in[threadIdx.x], sample.out[threadIdx.x]);
}

/* Returns the first call's error, if any fails. */
cudaError_t run_on_device(const void *kernel, Sample *samples)
{
    constexpr size_t SIZE = WARPS * sizeof(Sample), SHARED = 2 * WARP * sizeof(uint4);
    Arguments arguments;
    void *list[] = { &arguments };
    cudaError_t error = cudaMalloc((void **)&arguments.samples, SIZE);
    if (error)
        return error;
    error = cudaMemcpy(arguments.samples, samples, SIZE, cudaMemcpyHostToDevice);
    error = error ? error : cudaLaunchKernel(kernel, dim3(WARPS), dim3(WARP), list, SHARED, nullptr);
    error = error ? error : cudaMemcpy(samples, arguments.samples, SIZE, cudaMemcpyDeviceToHost);
    cudaError_t freed = cudaFree(arguments.samples);
    return error ? error : freed;
}

/* Returns 1 if the check fails. */
template <typename Check> int check(const char *name)
{
    auto *samples = new Sample[WARPS]();
    Random random;
    for (int i = 0; i < WARPS; i++)
        for (auto &in : samples[i].in)
            Check::generate(in, random, i);
    cudaError_t error = run_on_device(KERNEL_ENTRY(try_wrapper<Check>), samples);
    int wrong = 0, first = 0;
    for (int i = 0; i < WARPS; i++)
        if (!Check::agrees(samples[i]) && wrong++ == 0)
            first = i;
    delete[] samples;

    if (error)
        printf("FAIL %s: %s\n", name, cudaGetErrorString(error));
    else if (wrong)
        printf("FAIL %s: %d of %d warps differ from the host, from warp %d on\n", name, wrong, WARPS, first);
    else
        printf("ok   %s\n", name);
    return error || wrong;
}

} // namespace

int check_wrappers()
{
    int failed = check<Multiply<true>>("mma_bf16");
    failed += check<Multiply<false>>("mma_f16");
    failed += check<LoadMatrices<false>>("load_matrices");
    failed += check<LoadMatrices<true>>("load_matrices_transposed");
    failed += check<CopyAsync>("copy_async, copies_commit, copies_wait");
    failed += check<Pack<true>>("pack_bf16");
    failed += check<Pack<false>>("pack_f16");
    failed += check<Widen>("widen_f16");
    failed += check<Fma>("fma_bf16");
    failed += check<AndXor>("and_xor");
    failed += check<Shuffles>("shuffles");
    failed += check<Votes>("votes and reductions");
    failed += check<BytePerm>("__byte_perm");
    return failed;
}
