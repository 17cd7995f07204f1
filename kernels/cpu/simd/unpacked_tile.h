/* unpacked_tile.h: codes times many tokens. One line of a panel is unpacked into limbs and float scales, which stay in
 * L1 while the tokens are multiplied, a tile at a time. */
#pragma once

#include "kernels/cpu/simd/cursor.h"

/* One step of a panel, ready to be multiplied. */
struct unpacked_step {
    struct group groups[2][STRIPS];
    words limbs[2][QUADS][STRIPS];
};

INLINE void unpack_line(enum element codes, int parts, const struct matrix *matrix, const char *panel,
                        struct range cols, struct unpacked_step *step)
{
    struct cursor cursor;
    start_cursor(codes, &cursor, matrix->encoding, panel, cols.first);
    for (int col = 0; col < cols.count; col += STEP, step++, cursor.at += element_bytes(codes, STEP * PANEL)) {
        enter_step(codes, parts, &cursor, col);
        UNROLLED
        for (int i = 0; i < parts * STRIPS; i++)
            step->groups[i / STRIPS][i % STRIPS] = cursor.groups[i / STRIPS][i % STRIPS];
        UNROLLED
        for (int i = 0; i < QUADS * STRIPS; i++) {
            int quad = i / 2 % (QUADS / 2) + i % 2 * (QUADS / 2), s = i / QUADS;
            UNROLLED
            for (int limb = 0; limb < limbs_of(codes).count; limb++)
                step->limbs[limb][quad][s] = read_limb(codes, &cursor, s, quad, limb);
        }
    }
}

/* An unpacked line and a few tokens. While it runs, it prefetches the next tile's tokens and some weights. */
struct code_tile {
    const struct unpacked_step *unpacked;
    int steps;
    const struct q8_block *const *x; /* whole rows: this tile's tokens, and then the next tile's */
    int first_step;
    float *sums; /* lines of the thread's scratch */
    const char *prefetch;
    int prefetch_bytes; /* for each step */
};

/* The float sums stay in memory, which leaves the registers to the integer sums. */
INLINE void add_part(enum element codes, int parts, int part, int tokens, const struct unpacked_step *step,
                     const struct q8_block *const *x, float *sums)
{
    struct int_sum dots[CODE_TOKENS][STRIPS] = { 0 };
    int quads = QUADS / parts;
    UNROLLED
    for (int i = 0; i < quads * limbs_of(codes).count; i++) {
        int limb = i / quads, quad = part * quads + i % quads;
        if (i % quads == 0)
            COMPILER_BARRIER();
        UNROLLED
        for (int j = 0; j < tokens * STRIPS; j++)
            add_quad(codes, &dots[j / STRIPS][j % STRIPS], limb, step->limbs[limb][quad][j % STRIPS],
                     broadcast_quad(x[j / STRIPS], quad), i % quads, quads);
    }
    UNROLLED
    for (int j = 0; j < tokens * STRIPS; j++) {
        int t = j / STRIPS, s = j % STRIPS;
        float *sum = sums + t * LINE_STRIDE + s * LANES;
        store(sum, add_scaled(load(sum), dots[t][s], step->groups[part][s], x[t], parts, part));
    }
}

INLINE void run_code_tile(enum element codes, int parts, int tokens, struct code_tile tile)
{
    const struct q8_block *x[CODE_TOKENS];
    ptrdiff_t next[CODE_TOKENS];
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        x[t] = tile.x[t] + tile.first_step;
        next[t] = tile.x[tokens + t] - tile.x[t];
    }
    for (const struct unpacked_step *step = tile.unpacked; step < tile.unpacked + tile.steps; step++) {
        for (const char *enough = tile.prefetch + tile.prefetch_bytes; tile.prefetch < enough; tile.prefetch += 64)
            __builtin_prefetch(tile.prefetch, 0, 2);
        UNROLLED
        for (int part = 0; part < parts; part++)
            add_part(codes, parts, part, tokens, step, x, tile.sums);
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            __builtin_prefetch(x[t] + next[t]);
            x[t]++;
        }
    }
}

/* Tiles differ only in how many products fit in a short, so each serves all codes whose limbs are no larger. */
#define EACH_CODE_TILE(X) \
    X(UINT4, 1) X(UINT5, 1) X(UINT5, 2) X(UINT6, 1) X(UINT6, 2) X(UINT8, 1) X(TABLE4, 1) X(TABLE4, 2)
#define DEFINE_CODE_TILE(e, parts)                                                \
    static void code_tile_##e##_##parts(const struct code_tile *tile, int tokens) \
    {                                                                             \
        UNROLLED                                                                  \
        for (int count = 1; count <= CODE_TOKENS; count++)                        \
            if (count == tokens)                                                  \
                run_code_tile(ELEMENT_##e, parts, count, *tile);                  \
    }
EACH_CODE_TILE(DEFINE_CODE_TILE)

// clang-format off
#define HALF_STEP_TILE(max) ((max) < 32 ? code_tile_UINT5_2 : (max) < 64 ? code_tile_UINT6_2 : code_tile_TABLE4_2)
#define WHOLE_STEP_TILE(max) ((max) < 16 ? code_tile_UINT4_1 : (max) < 32  ? code_tile_UINT5_1 : \
                              (max) < 64 ? code_tile_UINT6_1 : (max) < 256 ? code_tile_UINT8_1 : code_tile_TABLE4_1)
// clang-format on
