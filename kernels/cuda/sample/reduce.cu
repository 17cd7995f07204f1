/* Sampling's first phase. In greedy sampling, it is the only one that reads the logits. */
#include "kernels/cuda/sample/sample.cuh"

static constexpr int WARPS = 4, THREADS = WARPS * WARP;

/* Computes in F64, to round as the host does. A logit that is not finite is kept, so that it is detected later. */
DEVICE float adjusted(float logit, const logit_adjust &adjust)
{
    double precise = logit;
    precise = (logit > 0 ? precise / adjust.penalty : precise * adjust.penalty) + adjust.shift;
    return fabsf(logit) <= FLT_MAX ? fminf(fmaxf((float)precise, -FLT_MAX), FLT_MAX) : logit;
}

static __global__ void __launch_bounds__(THREADS) reduce(sample_arguments a)
{
    begin_kernel();
    const sample_row &params = a.row_params[blockIdx.y];
    float *logits = a.logits + blockIdx.y * a.vocabulary;
    int valid_tokens = params.valid_tokens, adjust_count = params.adjust_count;
    if (adjust_count) {
        int first = blockIdx.x * WARPS * a.section_size, end = first + WARPS * a.section_size;
        for (int i = threadIdx.x; i < adjust_count; i += THREADS) {
            logit_adjust adjust = params.adjusts[i];
            if (adjust.token >= first && adjust.token < end)
                logits[adjust.token] = adjusted(logits[adjust.token], adjust);
        }
        __syncthreads();
    }

    int section = blockIdx.x * WARPS + threadIdx.x / WARP, first = section * a.section_size;
    if (section >= a.sections)
        return;
    uint64_t best = 0;
    for_each_logit(logits, first, MIN(first + a.section_size, (int)a.vocabulary), [&](float logit, int token) {
        uint64_t rank = !(fabsf(logit) <= FLT_MAX) ? NOT_FINITE : token < valid_tokens ? rank_of(logit, token) : 0;
        best = MAX(best, rank);
    });
    best = warp_best(best);
    if (threadIdx.x % WARP == 0)
        a.section_best[blockIdx.y * a.sections + section] = best;
    if (!needs_whole_mass(params))
        return;

    uint64_t mass = 0;
    float peak = logit_of(best), inverse_temperature = params.inverse_temperature;
    for_each_logit(logits, first, MIN(first + a.section_size, valid_tokens),
                   [&](float logit, int) { mass += mass_of(weight_of(logit, peak, inverse_temperature)); });
    mass = warp_prefix_sum(mass);
    if (threadIdx.x % WARP == WARP - 1)
        a.section_masses[blockIdx.y * a.sections + section] = mass;
}

const struct kernel sample_reduce = { "sample_reduce", KERNEL_ENTRY(reduce), THREADS };
