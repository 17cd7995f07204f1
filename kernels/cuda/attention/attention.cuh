/* attention.cuh: the parts of a softmax: which keys each has, where it is kept, and how they are merged. */
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <float.h>
#include <math.h>

/* The peak of an empty set of scores. It is finite so that subtracting it from itself gives 0. */
static constexpr float NO_PEAK = -FLT_MAX;

/* The keys that a tile of queries sees. */
struct key_range {
    int first, end;               /* the positions that any of its queries sees */
    int common_first, common_end; /* the positions that all of them see */
    int first_page, end_page;
    int split_pages, splits; /* `splits` counts only those that have pages */
};

DEVICE key_range visible_keys(const attend_arguments &a, const attend_span &span, int first_query)
{
    key_range seen;
    int last_query = MIN(first_query + a.tile_queries, span.queries) - 1;
    int earliest = span.position + first_query / a.group, latest = span.position + last_query / a.group;
    seen.first = MAX(earliest + 1 - a.window, 0);
    seen.end = MIN(latest + 1 + a.lookahead, span.end);
    seen.common_first = latest + 1 - a.window;
    seen.common_end = MIN(earliest + 1 + a.lookahead, span.end);
    seen.first_page = seen.first / PAGE_POSITIONS;
    seen.end_page = howmany(seen.end, PAGE_POSITIONS);
    int pages = seen.end_page - seen.first_page;
    seen.split_pages = MAX(howmany(pages, a.splits), a.split_pages);
    seen.splits = howmany(pages, seen.split_pages);
    return seen;
}

DEVICE int head_of(const attend_arguments &a, int kv_head, int query)
{
    return kv_head * a.group + query % a.group;
}

/* The index of a query's head across the whole batch. */
DEVICE size_t head_index(const attend_arguments &a, const attend_span &span, int kv_head, int query)
{
    return (size_t)(span.first_row + query / a.group) * a.heads.n_heads + head_of(a, kv_head, query);
}

DEVICE float *part_at(const attend_arguments &a, const attend_span &span, int kv_head, int query, int split)
{
    int index = ((span.first_part + query) * a.heads.n_kv_heads + kv_head) * a.splits + split;
    return a.parts + index * (PART_HEAD + a.heads.v_head_dim);
}

/* A part of a softmax, for one element of the output. */
struct part {
    float peak, total, sum;
};

template <int COUNT> DEVICE part join(const part (&parts)[COUNT])
{
    part whole = { NO_PEAK, 0, 0 };
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        whole.peak = fmaxf(whole.peak, parts[i].peak);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        float weight = exp2f(parts[i].peak - whole.peak);
        whole.total += weight * parts[i].total;
        whole.sum += weight * parts[i].sum;
    }
    return whole;
}

/* The sink's score, times log2(e) like the other scores. */
DEVICE float sink_of(const attend_arguments &a, int kv_head, int query)
{
    return a.sinks ? __ldg(a.sinks + head_of(a, kv_head, query)) * (float)M_LOG2E : -INFINITY;
}

/* The factor that turns a sum into an output. The total is at least 1, and gives 0 if it has overflowed. */
DEVICE float normalizer_of(part whole, float sink)
{
    return __fdividef(1, whole.total + exp2f(sink - whole.peak));
}

/* Joins the parts of COUNT elements of a query's output, from `at` on, and writes those that the head has. */
template <int COUNT>
DEVICE void merge_parts(const attend_arguments &a, const attend_span &span, int kv_head, int query, int at, int splits,
                        float sink)
{
    constexpr int AT_ONCE = 16; /* parts whose loads are in flight together */
    const part none = { NO_PEAK, 0, 0 };
    int size = a.heads.v_head_dim;
    part wholes[COUNT];
#pragma unroll
    for (int j = 0; j < COUNT; j++)
        wholes[j] = none;
    for (int first = 0; first < splits; first += AT_ONCE) {
#pragma unroll
        for (int j = 0; j < COUNT; j++) {
            part parts[AT_ONCE + 1];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const float *from = part_at(a, span, kv_head, query, MIN(first + i, splits - 1));
                part found = { from[0], from[1], from[PART_HEAD + MIN(at + j, size - 1)] };
                parts[i] = first + i < splits ? found : none;
            }
            parts[AT_ONCE] = wholes[j];
            wholes[j] = join(parts);
        }
    }
#pragma unroll
    for (int j = 0; j < COUNT; j++)
        if (at + j < size)
            a.out[head_index(a, span, kv_head, query) * size + at + j] = wholes[j].sum * normalizer_of(wholes[j], sink);
}
