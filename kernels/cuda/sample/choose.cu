/* Sampling's second phase. top_k and top_p each reduce to a lowest rank, which is found by narrowing histograms rather
 * than by sorting. Probability masses are integers, so their sums do not depend on the order of the threads. */
#include "kernels/cuda/sample/sample.cuh"

/* A thread has one section, one bin of a histogram, or one of WARP_TOKENS tokens. */
static constexpr int THREADS = MAX_SECTIONS, WARPS = THREADS / WARP;
static_assert(THREADS == WARP_TOKENS, "the last step takes WARP_TOKENS at a time");

/* A search descends to the negligible logits in this many bands, so that it seldom has to read the long tail. */
static constexpr int BANDS = 10;

struct shared_state {
    uint64_t section_best[THREADS], masses[THREADS];         /* of sections */
    uint32_t counts[THREADS], lows[THREADS], highs[THREADS]; /* of bins; 64-bit atomics here would be loops */
    uint64_t of_warps[WARPS], rest;
    int finder;
};

struct distribution {
    const float *logits;
    int sections, section_size, valid_tokens;
    uint64_t best;
    float peak, inverse_temperature, band;
};

DEVICE shared_state &get_shared_state()
{
    return *(shared_state *)shared_memory();
}

/* A thread's own amount, the sum over the threads before it, and the sum over all threads. */
struct prefix_sum {
    uint64_t own, before, total;
};

DEVICE prefix_sum block_prefix_sum(uint64_t amount)
{
    shared_state &shared = get_shared_state();
    prefix_sum sums = { amount, warp_prefix_sum(amount) - amount, 0 };
    if (threadIdx.x % WARP == WARP - 1)
        shared.of_warps[threadIdx.x / WARP] = sums.before + amount;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        sums.before += warp < (int)threadIdx.x / WARP ? shared.of_warps[warp] : 0;
        sums.total += shared.of_warps[warp];
    }
    __syncthreads();
    return sums;
}

/* Returns the thread whose amount brings the prefix sum to `target`, which is from 1 to the total. Subtracts the sum of
 * the earlier threads from `target`. */
DEVICE int find_thread(const prefix_sum &sums, uint64_t &target)
{
    shared_state &shared = get_shared_state();
    if (sums.before < target && target <= sums.before + sums.own) {
        shared.finder = threadIdx.x;
        shared.rest = target - sums.before;
    }
    __syncthreads();
    target = shared.rest;
    return shared.finder;
}

/* The lowest rank that is less than `gap` below the peak, or at the peak. */
DEVICE uint64_t rank_within(const distribution &dist, double gap)
{
    float edge = fmaxf((float)(dist.peak - gap), -FLT_MAX);
    bool is_out = edge < dist.peak && (double)dist.peak - edge >= gap;
    return rank_of(edge, LAST_TOKEN) + ((uint64_t)is_out << TOKEN_BITS);
}

DEVICE uint64_t mass_of(const distribution &dist, float logit, float least = 0)
{
    float weight = weight_of(logit, dist.peak, dist.inverse_temperature);
    return weight >= least ? mass_of(weight) : 0;
}

/* Calls `visit` with a lane's share of a section's logits and ranks, from `low` up. */
template <class Visit> DEVICE void visit_section(const distribution &dist, int section, uint64_t low, Visit visit)
{
    int first = section * dist.section_size;
    for_each_logit(dist.logits, first, MIN(first + dist.section_size, dist.valid_tokens), [&](float logit, int token) {
        uint64_t rank = rank_of(logit, token);
        if (rank >= low)
            visit(logit, rank);
    });
}

/* Gives each thread its section's mass, of the ranks from `low` up whose weights reach `least`. */
DEVICE prefix_sum sum_sections(const distribution &dist, uint64_t low, float least)
{
    shared_state &shared = get_shared_state();
    for (int section = threadIdx.x / WARP; section < dist.sections; section += WARPS) {
        if (shared.section_best[section] < low)
            continue;
        uint64_t mass = 0;
        visit_section(dist, section, low, [&](float logit, uint64_t) { mass += mass_of(dist, logit, least); });
        mass = warp_prefix_sum(mass);
        if (threadIdx.x % WARP == WARP - 1)
            shared.masses[section] = mass;
    }
    __syncthreads();
    return block_prefix_sum(shared.section_best[threadIdx.x] < low ? 0 : shared.masses[threadIdx.x]);
}

/* Adds up the first phase's masses of the sections that reach `low`. */
DEVICE uint64_t whole_mass(const sample_arguments &a, const distribution &dist, uint64_t low)
{
    uint64_t best = get_shared_state().section_best[threadIdx.x], mass = 0;
    if (best >= low)
        mass = (uint64_t)((double)a.section_masses[blockIdx.x * a.sections + threadIdx.x] *
                          weight_of(logit_of(best), dist.peak, dist.inverse_temperature));
    return block_prefix_sum(mass).total;
}

/* Gives each thread the count or the mass of one bin of 2^shift ranks, going down from `high` to `low`. */
DEVICE prefix_sum fill_bins(const distribution &dist, uint64_t low, uint64_t high, int shift, bool by_mass)
{
    shared_state &shared = get_shared_state();
    int own = threadIdx.x;
    shared.counts[own] = shared.lows[own] = shared.highs[own] = 0;
    __syncthreads();
    for (int section = threadIdx.x / WARP; section < dist.sections; section += WARPS) {
        if (shared.section_best[section] < low)
            continue;
        visit_section(dist, section, low, [&](float logit, uint64_t rank) {
            if (rank > high)
                return;
            int bin = (int)((high - rank) >> shift);
            atomicAdd(&shared.counts[bin], 1u);
            if (by_mass) {
                uint64_t mass = mass_of(dist, logit);
                mass += atomicAdd(&shared.lows[bin], (uint32_t)mass); /* for the carry */
                atomicAdd(&shared.highs[bin], (uint32_t)(mass >> 32));
            }
        });
    }
    __syncthreads();
    return block_prefix_sum(by_mass ? (uint64_t)shared.highs[own] << 32 | shared.lows[own] : shared.counts[own]);
}

/* Returns the rank down to which tokens must be taken for their count or mass to reach `target`, or else `bottom`. */
DEVICE uint64_t find_cut(const distribution &dist, uint64_t bottom, uint64_t target, bool by_mass)
{
    uint64_t high = dist.best, low = high + 1;
    for (int band = 1;;) {
        for (; low > high; band++)
            low = band < BANDS ? MAX(rank_of(dist.peak - (float)band * dist.band, LAST_TOKEN), bottom) : bottom;
        int shift = 0;
        while ((high - low) >> shift >= THREADS)
            shift++;
        prefix_sum bins = fill_bins(dist, low, high, shift, by_mass);
        if (bins.total < target) {
            if (low == bottom)
                return bottom;
            target -= bins.total;
            high = low - 1;
            continue;
        }

        int bin = find_thread(bins, target);
        high -= (uint64_t)bin << shift;
        low = high - MIN(high - low, ((uint64_t)1 << shift) - 1);
        bool is_alone = get_shared_state().counts[bin] == 1;
        __syncthreads();
        if (is_alone)
            return low;
    }
}

/* Returns `low`, or a higher rank that at least `top_k` tokens reach, since so many sections do. */
DEVICE uint64_t bound_top_k(const distribution &dist, uint64_t low, int top_k)
{
    uint32_t bound = 0, bests[THREADS / WARP];
#pragma unroll
    for (int i = 0; i < THREADS / WARP; i++)
        bests[i] = (uint32_t)(get_shared_state().section_best[i * WARP + threadIdx.x % WARP] >> TOKEN_BITS);
#pragma unroll 1
    for (uint32_t bit = SIGN; bit > 0xffff && top_k <= dist.sections; bit /= 2) {
        int reaching = 0;
#pragma unroll
        for (uint32_t best : bests)
            reaching += best >= (bound | bit);
        bound |= __reduce_add_sync(ALL_LANES, reaching) >= top_k ? bit : 0;
    }
    return MAX(low, (uint64_t)bound << TOKEN_BITS);
}

/* Clamps `wanted` to the range that find_thread() takes. */
DEVICE uint64_t target_in(uint64_t total, uint64_t wanted)
{
    return MIN(MAX(wanted, (uint64_t)1), total);
}

DEVICE int32_t sample_by_mass(const distribution &dist, uint64_t low, float least, double quantile)
{
    prefix_sum sums = sum_sections(dist, low, least);
    uint64_t target = target_in(sums.total, (uint64_t)(quantile * (double)sums.total) + 1);
    int first = find_thread(sums, target) * dist.section_size;
    for (int end = first + dist.section_size; first < end; first += THREADS, target -= sums.total) {
        int token = first + threadIdx.x;
        bool is_in = token < dist.valid_tokens && rank_of(dist.logits[token], token) >= low;
        sums = block_prefix_sum(is_in ? mass_of(dist, dist.logits[token], least) : 0);
        if (target <= sums.total)
            return first + find_thread(sums, target);
    }
    return token_of(dist.best); /* not reached, because these masses add up to the section's */
}

DEVICE int32_t sample_among(const sample_arguments &a, const sample_row &params, uint64_t best)
{
    distribution dist = { a.logits + blockIdx.x * a.vocabulary,
                          a.sections,
                          a.section_size,
                          params.valid_tokens,
                          best,
                          logit_of(best),
                          params.inverse_temperature,
                          (float)params.negligible_gap / BANDS };
    uint64_t low = rank_within(dist, params.negligible_gap), likely = rank_within(dist, params.min_p_gap);
    if (params.top_k)
        low = find_cut(dist, bound_top_k(dist, low, params.top_k), params.top_k, false);
    likely = MAX(likely, low);
    if (params.top_p < 1) {
        uint64_t total = needs_whole_mass(params) ? whole_mass(a, dist, low) : sum_sections(dist, low, 0).total;
        likely = find_cut(dist, likely, target_in(total, (uint64_t)ceil(params.top_p * (double)total)), true);
    }
    return sample_by_mass(dist, likely, params.min_p, params.quantile);
}

static __global__ void __launch_bounds__(THREADS) choose(sample_arguments a)
{
    begin_kernel();
    shared_state &shared = get_shared_state();
    sample_row params = a.row_params[blockIdx.x];
    uint64_t best = (int)threadIdx.x < a.sections ? a.section_best[blockIdx.x * a.sections + threadIdx.x] : 0;
    shared.section_best[threadIdx.x] = best;
    best = warp_best(best);
    if (threadIdx.x % WARP == 0)
        shared.of_warps[threadIdx.x / WARP] = best;
    __syncthreads();
    best = warp_best(shared.of_warps[threadIdx.x % WARPS]);
    __syncthreads();

    int32_t token = best == NOT_FINITE ? -1 : params.greedy ? token_of(best) : sample_among(a, params, best);
    if (threadIdx.x == 0)
        a.tokens[blockIdx.x] = token;
}

const struct kernel sample_choose = { "sample_choose", KERNEL_ENTRY(choose), THREADS };
const unsigned sample_choose_shared = sizeof(shared_state);
