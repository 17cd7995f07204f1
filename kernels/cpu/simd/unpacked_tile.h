/* unpacked_tile.h: codes times many tokens. One line of a panel or two is unpacked into limbs and float scales, which
 * stay in L1 while the tokens are multiplied, a tile at a time. */
#pragma once

#include "kernels/cpu/simd/cursor.h"

enum { CODE_STRIPS = CODE_PANELS * STRIPS };

/* One step of a tile's panels, ready to be multiplied. */
struct unpacked_step {
    struct group groups[2][CODE_STRIPS];
    words limbs[2][QUADS][CODE_STRIPS];
};

/* VNNI needs only one register for an integer sum, which leaves room for the float sums. Otherwise those stay in
 * memory. */
#ifdef add_quads
enum { SUMS_IN_REGISTERS = 1 };
#else
enum { SUMS_IN_REGISTERS = 0 };
#endif

INLINE void unpack_line(enum element codes, int parts, const struct matrix *matrix, const char *panel,
                        struct range cols, struct unpacked_step *step, int first_strip)
{
    struct cursor cursor;
    start_cursor(codes, &cursor, matrix->encoding, panel, cols.first);
    for (int col = 0; col < cols.count; col += STEP, step++, cursor.at += element_bytes(codes, STEP * PANEL)) {
        struct expanded_step expanded[STRIPS];
        enter_step(codes, parts, &cursor, col, expanded);
        UNROLLED
        for (int i = 0; i < parts * STRIPS; i++)
            step->groups[i / STRIPS][first_strip + i % STRIPS] = cursor.groups[i / STRIPS][i % STRIPS];
        UNROLLED
        for (int i = 0; i < QUADS * STRIPS; i++) {
            int quad = i / 2 % (QUADS / 2) + i % 2 * (QUADS / 2), s = i / QUADS;
            UNROLLED
            for (int limb = 0; limb < limbs_of(codes).count; limb++)
                step->limbs[limb][quad][first_strip + s] = read_limb(codes, &cursor, expanded, s, quad, limb);
        }
    }
}

/* An unpacked line and a few tokens. While it runs, it prefetches the next tile's tokens and some weights. */
struct code_tile {
    const struct unpacked_step *unpacked;
    int steps;
    const struct q8_block *const *x; /* whole rows: this tile's tokens, and then the next tile's */
    int first_step;
    float *sums;          /* lines of the thread's scratch */
    const char *prefetch; /* in the first panel */
    size_t panel_bytes;
    int prefetch_bytes; /* for each step */
};

INLINE void add_part(enum element codes, int parts, int part, int tokens, const struct unpacked_step *step,
                     const struct q8_block *const *x, float *sums, floats held[][CODE_STRIPS])
{
    struct int_sum dots[CODE_TOKENS][CODE_STRIPS] = { 0 };
    int quads = QUADS / parts;
    UNROLLED
    for (int i = 0; i < quads * limbs_of(codes).count; i++) {
        int limb = i / quads, quad = part * quads + i % quads;
        if (i % quads == 0)
            COMPILER_BARRIER();
        UNROLLED
        for (int j = 0; j < tokens * CODE_STRIPS; j++)
            add_quad(codes, &dots[j / CODE_STRIPS][j % CODE_STRIPS], limb, step->limbs[limb][quad][j % CODE_STRIPS],
                     broadcast_quad(x[j / CODE_STRIPS], quad), i % quads, quads);
    }
    UNROLLED
    for (int j = 0; j < tokens * CODE_STRIPS; j++) {
        int t = j / CODE_STRIPS, s = j % CODE_STRIPS;
        float *sum = sums + t * LINE_STRIDE + s * LANES;
        held[t][s] = add_scaled(SUMS_IN_REGISTERS ? held[t][s] : load(sum), dots[t][s], step->groups[part][s], x[t],
                                parts, part);
        if (!SUMS_IN_REGISTERS)
            store(sum, held[t][s]);
    }
}

INLINE void run_code_tile(enum element codes, int parts, int tokens, struct code_tile tile)
{
    const struct q8_block *x[CODE_TOKENS];
    ptrdiff_t next[CODE_TOKENS];
    floats held[CODE_TOKENS][CODE_STRIPS];
    UNROLLED
    for (int t = 0; t < tokens; t++) {
        x[t] = tile.x[t] + tile.first_step;
        next[t] = tile.x[tokens + t] - tile.x[t];
        UNROLLED
        for (int s = 0; s < CODE_STRIPS && SUMS_IN_REGISTERS; s++)
            held[t][s] = load(tile.sums + t * LINE_STRIDE + s * LANES);
    }
    for (const struct unpacked_step *step = tile.unpacked; step < tile.unpacked + tile.steps; step++) {
        for (const char *enough = tile.prefetch + tile.prefetch_bytes; tile.prefetch < enough; tile.prefetch += 64)
            for (int i = 0; i < CODE_PANELS; i++)
                __builtin_prefetch(tile.prefetch + i * tile.panel_bytes, 0, 2);
        UNROLLED
        for (int part = 0; part < parts; part++)
            add_part(codes, parts, part, tokens, step, x, tile.sums, held);
        UNROLLED
        for (int t = 0; t < tokens; t++) {
            __builtin_prefetch(x[t] + next[t]);
            x[t]++;
        }
    }
    UNROLLED
    for (int j = 0; j < tokens * CODE_STRIPS && SUMS_IN_REGISTERS; j++)
        store(tile.sums + j / CODE_STRIPS * LINE_STRIDE + j % CODE_STRIPS * LANES,
              held[j / CODE_STRIPS][j % CODE_STRIPS]);
}

/* Tiles differ only in how many products fit in a short, so each serves all codes whose limbs are no larger. */
#define EACH_CODE_TILE(X) \
    X(UINT4, 1)           \
    X(UINT5, 1) X(UINT5, 2) X(UINT6, 1) X(UINT6, 2) X(IQ2_S, 1) X(IQ2_S, 2) X(UINT8, 1) X(TABLE4, 1) X(TABLE4, 2)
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
#define HALF_STEP_TILE(max) ((max) < 32  ? code_tile_UINT5_2 : (max) < 64  ? code_tile_UINT6_2 : \
                             (max) < 128 ? code_tile_IQ2_S_2 : code_tile_TABLE4_2)
#define WHOLE_STEP_TILE(max) ((max) < 16 ? code_tile_UINT4_1 : (max) < 32  ? code_tile_UINT5_1 : \
                              (max) < 64 ? code_tile_UINT6_1 : (max) < 128 ? code_tile_IQ2_S_1 : \
                              (max) < 256 ? code_tile_UINT8_1 : code_tile_TABLE4_1)
// clang-format on
