/* Sampling's first round, and the only one of a greedy draw that reads the logits. */
#include "kernels/cuda/sample/sample.cuh"

static constexpr int WARPS = 4, THREADS = WARPS * WARP;

/* In F64, which rounds as the host does. What is not finite is left to be found. */
DEVICE float tweaked(float logit, const tweak &how)
{
    double wide = logit;
    wide = (logit > 0 ? wide / how.damping : wide * how.damping) + how.shift;
    return fabsf(logit) <= FLT_MAX ? fminf(fmaxf((float)wide, -FLT_MAX), FLT_MAX) : logit;
}

static __global__ void __launch_bounds__(THREADS) survey(sample_arguments a)
{
    const sample_draw &draw = a.draws[blockIdx.y];
    float *logits = a.logits + blockIdx.y * a.vocabulary;
    int drawable = draw.drawable, tweak_count = draw.tweak_count;
    if (tweak_count) {
        int first = blockIdx.x * WARPS * a.section_size, end = first + WARPS * a.section_size;
        for (int i = threadIdx.x; i < tweak_count; i += THREADS) {
            tweak how = draw.tweaks[i];
            if (how.token >= first && how.token < end)
                logits[how.token] = tweaked(logits[how.token], how);
        }
        __syncthreads();
    }

    int section = blockIdx.x * WARPS + threadIdx.x / WARP, first = section * a.section_size;
    if (section >= a.sections)
        return;
    uint64_t best = 0;
    sweep(logits, first, MIN(first + a.section_size, (int)a.vocabulary), [&](float logit, int token) {
        uint64_t rank = !(fabsf(logit) <= FLT_MAX) ? NOT_FINITE : token < drawable ? rank_of(logit, token) : 0;
        best = MAX(best, rank);
    });
    best = warp_best(best);
    if (threadIdx.x % WARP == 0)
        a.bests[blockIdx.y * a.sections + section] = best;
}

const struct kernel sample_survey = { "sample_survey", KERNEL_ENTRY(survey), THREADS };
