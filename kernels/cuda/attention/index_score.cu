/* The indexer's scores. A tile's rows are the rows of an mma, and blocks' keys are its columns, so each key is read
 * once for the tile. Both go straight from global memory to fragments: the order of a dot product's terms is free, so
 * a lane takes eight consecutive elements for two steps. */
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/select.h"
#include "kernels/cuda/runtime/warp.cuh"

#include <math.h>

static constexpr int WARPS = 4, THREADS = WARPS * WARP;
static constexpr int EIGHTS = 4, WARP_KEYS = 8 * EIGHTS, HEADS = 4; /* the keys and heads that a warp takes at once */

/* Eight elements of a query from `at` on. They are zeros past the end of the head, of the heads, or of the tile. */
DEVICE uint4 load_query(const select_arguments &a, const index_tile &tile, int row, int head, int at)
{
    int left = row < tile.rows && head < a.heads ? a.layout.dim - at : 0;
    if (left <= 0)
        return make_uint4(0, 0, 0, 0);
    const uint32_t *words = a.q + ((size_t)(tile.first_row + row) * a.heads + head) * a.layout.dim + at / 2;
    if (a.aligned)
        return __ldcg((const uint4 *)words);
    return make_uint4(words[0], left > 2 ? words[1] : 0, left > 4 ? words[2] : 0, left > 6 ? words[3] : 0);
}

DEVICE void add_heads(const select_arguments &a, const index_tile &tile, const uint16_t *const (&keys)[EIGHTS],
                      int first_head, float (&scores)[EIGHTS][4])
{
    int g = threadIdx.x % WARP / 4;
    float dots[HEADS][EIGHTS][4] = {};
    for (int first = 0; first < a.layout.pitch; first += 4 * CHUNK_HALVES) {
        int at = first + threadIdx.x % 4 * CHUNK_HALVES;
        uint4 b[EIGHTS];
#pragma unroll
        for (int i = 0; i < EIGHTS; i++)
            b[i] = at < a.layout.pitch ? __ldcg((const uint4 *)(keys[i] + at)) : make_uint4(0, 0, 0, 0);
#pragma unroll
        for (int head = 0; head < HEADS; head++) {
            uint4 upper = load_query(a, tile, g, first_head + head, at),
                  lower = load_query(a, tile, g + 8, first_head + head, at);
            const uint32_t early[4] = { upper.x, lower.x, upper.y, lower.y },
                           late[4] = { upper.z, lower.z, upper.w, lower.w };
#pragma unroll
            for (int i = 0; i < EIGHTS; i++) {
                mma_f16(dots[head][i], early, b[i].x, b[i].y);
                mma_f16(dots[head][i], late, b[i].z, b[i].w);
            }
        }
    }
#pragma unroll
    for (int head = 0; head < HEADS; head++)
#pragma unroll
        for (int i = 0; i < 4 * EIGHTS; i++)
            scores[i / 4][i % 4] += fmaxf(dots[head][i / 4][i % 4], 0);
}

/* Every row gets a score for each of the last row's blocks, and ignores those that are not its own. */
static __global__ void __launch_bounds__(THREADS, 2) index_score(select_arguments a)
{
    begin_kernel();
    index_tile tile = a.tiles[blockIdx.y];
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    int count = (tile.position + tile.rows) / a.layout.block, page_shift = __ffs(PAGE_POSITIONS / a.layout.block) - 1;
    for (int first = (blockIdx.x * WARPS + threadIdx.x / WARP) * WARP_KEYS; first < count;
         first += gridDim.x * WARPS * WARP_KEYS) {
        const uint16_t *keys[EIGHTS];
#pragma unroll
        for (int i = 0; i < EIGHTS; i++) {
            int block = MIN(first + 8 * i + g, count - 1);
            keys[i] = tile.pages[block >> page_shift] + a.layout.blocks_at +
                      (block & ((1 << page_shift) - 1)) * a.layout.pitch;
        }
        float scores[EIGHTS][4] = {};
        for (int head = 0; head < a.heads; head += HEADS)
            add_heads(a, tile, keys, head, scores);
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            int row = g + i % 2 * 8, block = first + i / 2 * 8 + 2 * t;
            if (row < tile.rows && block < tile.pitch)
                *(float2 *)(tile.scores + (size_t)row * tile.pitch + block) =
                    make_float2(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
        }
    }
}

const struct kernel index_score_kernel = { "index_score", KERNEL_ENTRY(index_score), THREADS };
