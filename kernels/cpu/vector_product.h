/* vector_product.h: packed matrices times rows of F32, for whichever tier includes it.
 *
 * A strip is LANES rows of a panel. A tile keeps the sums of two or four strips for a few tokens in registers while it
 * walks along the columns. Each sum takes its columns in order, so every shape of tile gives the same bits. */
#pragma once

#include "kernels/cpu/tier.h"
#include "kernels/cpu/vector.h"

enum { PREFETCH_BYTES = 1024 };

/* What a tile reads and writes. Inputs and sums are lines of a workspace, one to a token. */
struct tile {
    const char *strips[4];
    float *sums[4];
    const float *x;
    int cols;
    bool resume; /* the sums hold earlier columns' */
};

INLINE int value_bytes(enum encoding encoding)
{
    return encoding == ENCODING_F32 ? 4 : 2;
}

/* A strip's weights for the even or odd column of the pair at `at`. */
INLINE floats load_column(enum encoding encoding, const char *at, int odd)
{
    if (encoding == ENCODING_BF16)
        return (floats)(odd ? (words)load(at) & 0xffff0000 : (words)load(at) << 16);
    at += odd * PANEL * value_bytes(encoding);
    return encoding == ENCODING_F16 ? load_f16(at) : load(at);
}

INLINE void add_column(enum encoding encoding, int strips, int tokens, const struct tile *tile, size_t col, int odd,
                       floats sums[4][TILE_TOKENS])
{
    floats weights[4];
    UNROLLED
    for (int s = 0; s < strips; s++)
        weights[s] = load_column(encoding, tile->strips[s] + col * PANEL * value_bytes(encoding), odd);
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        floats x = splat(tile->x[t * LINE_STRIDE + col + odd]);
        UNROLLED
        for (int s = 0; s < strips; s++)
            sums[s][t] = fused(weights[s], x, sums[s][t]);
    }
}

INLINE int strips_for(int tokens)
{
    return tokens <= THIN_TOKENS ? 4 : 2;
}

/* `encoding` and `tokens` are constants wherever this is inlined. */
INLINE void run_tile(enum encoding encoding, int tokens, const struct tile *tile)
{
    int strips = strips_for(tokens);
    floats sums[4][TILE_TOKENS];
    UNROLLED
    for (int s = 0; s < strips; s++) {
        UNROLLED
        for (int t = 0; t < tokens; t++)
            sums[s][t] = tile->resume ? load(tile->sums[s] + t * LINE_STRIDE) : splat(0);
    }

    size_t col = 0, pair_bytes = 2 * PANEL * value_bytes(encoding);
    for (; col + 2 <= (size_t)tile->cols; col += 2) {
        UNROLLED
        for (int s = 0; s < strips; s += PANEL / LANES)
            for (size_t line = 0; line < pair_bytes; line += 64)
                __builtin_prefetch(tile->strips[s] + col / 2 * pair_bytes + line + PREFETCH_BYTES);
        add_column(encoding, strips, tokens, tile, col, 0, sums);
        add_column(encoding, strips, tokens, tile, col, 1, sums);
    }
    if (col < (size_t)tile->cols)
        add_column(encoding, strips, tokens, tile, col, 0, sums);

    UNROLLED
    for (int s = 0; s < strips; s++) {
        UNROLLED
        for (int t = 0; t < tokens; t++)
            store(tile->sums[s] + t * LINE_STRIDE, sums[s][t]);
    }
}

/* One function for each encoding and count of tokens. */
#ifdef VECTOR_AVX2
#define EACH_COUNT(X, e) X(e, 1) X(e, 2) X(e, 3) X(e, 4) X(e, 5) X(e, 6)
#else
#define EACH_COUNT(X, e) \
    X(e, 1) X(e, 2) X(e, 3) X(e, 4) X(e, 5) X(e, 6) X(e, 7) X(e, 8) X(e, 9) X(e, 10) X(e, 11) X(e, 12)
#endif
#define EACH_TILE(X) EACH_COUNT(X, F32) EACH_COUNT(X, F16) EACH_COUNT(X, BF16)
#define DEFINE_TILE(e, tokens)                               \
    static void tile_##e##_##tokens(const struct tile *tile) \
    {                                                        \
        run_tile(ENCODING_##e, tokens, tile);                \
    }
#define LIST_TILE(e, tokens) [ENCODING_##e][tokens] = tile_##e##_##tokens,

EACH_TILE(DEFINE_TILE)
static void (*const tiles[ENCODING_COUNT][TILE_TOKENS + 1])(const struct tile *) = { EACH_TILE(LIST_TILE) };

/* sums[t][r] = (or +=) matrix[rows.first + r][cols] . x[t], for up to TILE_TOKENS lines. `cols` starts at an even one.
 * Sums are written for whole panels. */
static void multiply_lines(const struct matrix *matrix, struct range rows, struct range cols, const float *x,
                           int tokens, float *sums, bool resume)
{
    enum encoding encoding = matrix->encoding;
    size_t panel_bytes = encoding_packed_bytes(encoding, PANEL, matrix->cols);
    size_t lane_bytes = encoding == ENCODING_F16 ? 2 : 4;
    const char *start = (const char *)matrix->panels + rows.first / PANEL * panel_bytes +
                        (size_t)cols.first * PANEL * value_bytes(encoding);

    /* The panels are dealt into as many runs as a tile has streams, so that each stream reads on from one tile to the
     * next. A stream that has run out doubles the first, with the same result. */
    int strips = strips_for(tokens), streams = strips * LANES / PANEL;
    int panels = howmany(rows.count, PANEL), run = howmany(panels, streams);
    struct tile tile = { .x = x, .cols = cols.count, .resume = resume };
    for (int step = 0; step < run; step++) {
        for (int s = 0; s < strips; s++) {
            int panel = s * LANES / PANEL * run + step, lane = s * LANES % PANEL;
            if (panel >= panels)
                panel = step;
            tile.strips[s] = start + panel * panel_bytes + lane * lane_bytes;
            tile.sums[s] = sums + panel * PANEL + lane;
        }
        tiles[encoding][tokens](&tile);
    }
}

INLINE floats biased(const struct matrix *matrix, const float *sums, int row, int count)
{
    return matrix->bias ? load(sums) + load_some((const float *)matrix->bias + row, count) : load(sums);
}

static void finish_token(const struct product *product, struct range rows, int token, const float *sums)
{
    float *y = product->y + (size_t)token * product->matrix.rows + rows.first;
    for (int r = 0; r < rows.count; r += LANES) {
        int left = rows.count - r;
        floats value = biased(&product->matrix, sums + r, rows.first + r, left);
        if (product->gate.panels) {
            floats gate = biased(&product->gate, sums + SHARE_ROWS + r, rows.first + r, left);
            value *= gate / (1 + exponential(-gate));
        }
        store_some(y + r, fused(value, splat(product->scale), product->add ? load_some(y + r, left) : splat(0)), left);
    }
}

/* Goes along the columns a line at a time, so that a tile's inputs stay in L1 and the weights that all tiles use in L2.
 * A lone token needs neither, and reads each panel from end to end. */
static void multiply(const struct product *product, struct range rows, struct range tokens, struct workspace *space)
{
    int width = product->matrix.cols, stride = tokens.count == 1 ? width : LINE;
    int tile_count = howmany(tokens.count, TILE_TOKENS);
    for (int col = 0; col < width; col += stride) {
        struct range cols = { col, MIN(stride, width - col) };
        for (int i = 0; i < tile_count; i++) {
            int first = tokens.count * i / tile_count, count = tokens.count * (i + 1) / tile_count - first;
            const float *x = tokens.count == 1 ? product_input(product, tokens.first) : space->inputs[0];
            for (int t = 0; t < count && tokens.count > 1; t++)
                memcpy(space->inputs[t], product_input(product, tokens.first + first + t) + col,
                       cols.count * sizeof *x);

            multiply_lines(&product->matrix, rows, cols, x, count, space->sums[first], col > 0);
            if (product->gate.panels)
                multiply_lines(&product->gate, rows, cols, x, count, space->sums[first] + SHARE_ROWS, col > 0);
            for (int t = first; t < first + count && col + stride >= width; t++)
                finish_token(product, rows, tokens.first + t, space->sums[t]);
        }
    }
}
