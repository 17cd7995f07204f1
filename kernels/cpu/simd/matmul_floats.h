/* matmul_floats.h: matrices of floats, FP8 included, times rows of F32.
 *
 * A tile keeps the sums of a few strips for a few tokens in registers while it walks along the columns. Each sum takes
 * its columns in order, so every shape of tile gives the same bits. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/fp8.h"
#include "kernels/cpu/simd/scales.h"

enum { PREFETCH_BYTES = 1024, MAX_STRIPS = 8 };

/* What a tile reads and writes. Inputs and sums are lines of the thread's scratch, one for each token. */
struct tile {
    floats scales[MAX_STRIPS]; /* only for FP8 */
    const char *streams[MAX_STRIPS / STRIPS];
    float *sums[MAX_STRIPS];
    const float *x;
    ptrdiff_t prefetch; /* the offset from the bytes that it reads to those that it prefetches */
    int cols;
    bool resume; /* add to the sums of earlier columns */
};

INLINE size_t column_bytes(enum element element)
{
    return element_bytes(element, PANEL);
}

/* A strip's weights for the even or odd column of the pair at `at`. */
INLINE floats load_column(enum element element, const char *at, int odd, int strip)
{
    if (element == ELEMENT_BF16) {
        words pair = (words)load(at + strip * sizeof pair);
        return (floats)(odd ? pair & 0xffff0000 : pair << 16);
    }
    at += odd * column_bytes(element) + element_bytes(element, (size_t)strip * LANES);
    return element == ELEMENT_F16 ? load_f16(at) : load(at);
}

/* The parameters that a tile's function is specialized for. They are constants wherever it is inlined. */
struct form {
    enum element element;
    int tokens;
    bool shifted; /* see fp8.h */
};

/* The shifted conversion is so quick that more sums are needed to hide the latency of their additions. */
INLINE int strips_for(struct form form)
{
    return form.shifted ? MAX_STRIPS : form.tokens <= TALL_TILE_TOKENS ? 4 : 2;
}

INLINE void add_column(struct form form, const struct tile *tile, size_t col, int odd,
                       floats sums[MAX_STRIPS][TILE_TOKENS])
{
    enum element element = form.element;
    int strips = strips_for(form);
    floats weights[MAX_STRIPS];
    UNROLLED
    for (int s = 0; s < strips; s++) {
        const char *at = tile->streams[s / STRIPS] + col * column_bytes(element);
        if (element != ELEMENT_E4M3)
            weights[s] = load_column(element, at, odd, s % STRIPS);
        else if (s % STRIPS == 0 && form.shifted)
            shift_e4m3(at, odd, weights + s);
        else if (s % STRIPS == 0)
            widen_e4m3(at, odd, weights + s);
    }
    UNROLLED
    for (int t = 0; t < form.tokens; t++) {
        floats x = splat(tile->x[t * LINE_STRIDE + col + odd]) * (form.shifted ? SHIFTED_INPUT_FACTOR : 1);
        UNROLLED
        for (int s = 0; s < strips; s++)
            sums[s][t] = fused(weights[s], x, sums[s][t]);
    }
}

INLINE void run_tile(struct form form, const struct tile *tile)
{
    enum element element = form.element;
    int strips = strips_for(form), tokens = form.tokens;
    bool scaled = element == ELEMENT_E4M3;
    floats sums[MAX_STRIPS][TILE_TOKENS];
    UNROLLED
    for (int s = 0; s < strips; s++) {
        UNROLLED
        for (int t = 0; t < tokens; t++)
            sums[s][t] = tile->resume && !scaled && tile->sums[s] ? load(tile->sums[s] + t * LINE_STRIDE) : splat(0);
    }

    size_t col = 0, unroll = scaled ? 4 : 2; /* columns that fill a cache line or two */
    for (; col + unroll <= (size_t)tile->cols; col += unroll) {
        UNROLLED
        for (int s = 0; s < strips / STRIPS; s++)
            for (size_t line = 0; line < unroll * column_bytes(element); line += 64)
                __builtin_prefetch(tile->streams[s] + col * column_bytes(element) + line + tile->prefetch);
        UNROLLED
        for (size_t i = 0; i < unroll; i++)
            add_column(form, tile, col + i / 2 * 2, i % 2, sums);
    }
    for (; col < (size_t)tile->cols; col++)
        add_column(form, tile, col / 2 * 2, col % 2, sums);

    UNROLLED
    for (int s = 0; s < strips; s++) {
        if (!tile->sums[s])
            continue;
        if (form.shifted && s % STRIPS == 0)
            interleave_rows(&sums[s][0], &sums[s + 1][0]);
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            float *to = tile->sums[s] + t * LINE_STRIDE;
            floats sum = sums[s][t] * (form.shifted ? SHIFTED_SUM_FACTOR : 1);
            store(to, scaled ? (floats)fused(sum, tile->scales[s], tile->resume ? load(to) : splat(0)) : sum);
        }
    }
}

/* One function for each element and count of tokens. */
#ifdef VECTOR_AVX2
#define EACH_COUNT(X, e) X(e, 1) X(e, 2) X(e, 3) X(e, 4) X(e, 5) X(e, 6)
#else
#define EACH_COUNT(X, e) \
    X(e, 1) X(e, 2) X(e, 3) X(e, 4) X(e, 5) X(e, 6) X(e, 7) X(e, 8) X(e, 9) X(e, 10) X(e, 11) X(e, 12)
#endif
#define EACH_TILE(X) EACH_COUNT(X, F32) EACH_COUNT(X, F16) EACH_COUNT(X, BF16) EACH_COUNT(X, E4M3)
#define DEFINE_TILE(e, tokens)                                \
    static void tile_##e##_##tokens(const struct tile *tile)  \
    {                                                         \
        run_tile((struct form){ ELEMENT_##e, tokens }, tile); \
    }
#define LIST_TILE(e, tokens) [ELEMENT_##e][tokens] = tile_##e##_##tokens,

EACH_TILE(DEFINE_TILE)
static void (*const tiles[ELEMENT_E4M3 + 1][TILE_TOKENS + 1])(const struct tile *) = { EACH_TILE(LIST_TILE) };

static void tile_shifted(const struct tile *tile)
{
    run_tile((struct form){ ELEMENT_E4M3, 1, true }, tile);
}

/* Points one stream of a tile at a column of a panel, which for FP8 is the first of a group. */
INLINE void point_stream(struct tile *tile, int stream, struct encoding encoding, const char *panel, int col,
                         float *sums)
{
    const char *at = panel + panel_column_at(encoding, col);
    tile->streams[stream] = at + panel_group_bytes(encoding);
    for (int s = 0; s < STRIPS; s++) {
        tile->sums[stream * STRIPS + s] = sums ? sums + s * LANES : NULL;
        if (encoding.values == ELEMENT_E4M3)
            tile->scales[stream * STRIPS + s] = E4M3_FACTOR * load_row_scales(encoding, panel, s) *
                                                (encoding.group ? load_scales(encoding.scales, at, s) : splat(1));
    }
}

/* sums[t][r] = (or +=) matrix[rows.first + r][cols] . x[t], for up to TILE_TOKENS tokens. `cols` starts at a line. Sums
 * are written for whole panels. `next` is NULL, or a matrix of the same shape to prefetch along the way. */
static void multiply_lines(const struct matrix *matrix, struct range rows, struct range cols, const float *x,
                           int tokens, float *sums, bool resume, const struct devmem *next)
{
    struct encoding encoding = matrix->encoding;
    size_t size = panel_bytes(encoding, matrix->cols);
    const char *start = (const char *)matrix->panels + rows.first / PANEL * size;
    struct form form = { encoding.values, tokens, encoding.values == ELEMENT_E4M3 && tokens == 1 && shifting_pays() };
    int band = encoding.values != ELEMENT_E4M3 ? cols.count : encoding.group ? encoding.group : LINE;

    /* The panels are divided into one run for each of the tile's streams, so that each stream reads sequentially from
     * one tile to the next. A stream whose run has ended repeats the first stream's reads, and keeps no sums. */
    int streams = strips_for(form) / STRIPS, panels = howmany(rows.count, PANEL), run = howmany(panels, streams);
    struct tile tile;
    tile.prefetch = next ? (ptrdiff_t)((uintptr_t)next - (uintptr_t)matrix->panels) : PREFETCH_BYTES;
    for (int step = 0; step < run; step++) {
        for (int col = 0; col < cols.count; col += band) {
            for (int i = 0, panel = step; i < streams; i++, panel += run)
                point_stream(&tile, i, encoding, start + (panel < panels ? panel : step) * size, cols.first + col,
                             panel < panels ? sums + panel * PANEL : NULL);
            tile.x = x + col;
            tile.cols = MIN(band, cols.count - col);
            tile.resume = resume || col > 0;
            (form.shifted ? tile_shifted : tiles[encoding.values][tokens])(&tile);
        }
    }
}
