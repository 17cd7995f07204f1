/* matmul_codes.h: matrices of codes times inputs that are quantized to int8.
 *
 * One or two tokens are bound by memory, so the codes are multiplied as they stream in. More tokens go through
 * unpacked_tile.h, which gives the same bits. */
#pragma once

#include "kernels/cpu/simd/unpacked_tile.h"

enum { CACHED_INPUT_BYTES = 256 << 10 };

/* Panels are read side by side, because a core gets more bandwidth from several streams than from one. With AVX-512
 * their cursors can stay in memory, and Ice Lake gains up to 16 streams, as long as each runs for a few pages.
 * Otherwise there are as many as fit in registers. */
#ifdef VECTOR_AVX512
enum { MAX_STREAMS = 16, CODES_PREFETCH_BYTES = 576 };
#define UNROLLED_STREAMS
#else
enum { MAX_STREAMS = STREAM_TOKENS, CODES_PREFETCH_BYTES = 1024 };
#define UNROLLED_STREAMS UNROLLED
#endif

INLINE int count_streams(int tokens, size_t bytes)
{
    enum { SHORTEST_STREAM = 16 << 10 };
    return MAX_STREAMS <= 2 ? STREAM_TOKENS / tokens : (int)MIN(MAX(bytes / SHORTEST_STREAM, 2), MAX_STREAMS);
}

/* To need few registers, each quad is used as soon as it is read, and quads that share a word are taken together. */
INLINE void stream_step(enum element codes, int parts, int tokens, const struct cursor *cursor,
                        const struct expanded_step *expanded, const struct q8_block *const *x, floats sums[][STRIPS])
{
    struct int_sum dots[2][2][2][STRIPS] = { 0 }; /* by part, token and limb */
    int quads = QUADS / parts;
    UNROLLED
    for (int i = 0; i < QUADS; i++) {
        int quad = element_bits(codes) == 8 || element_has_codebook(codes) ? i : i / 2 + i % 2 * (QUADS / 2);
        UNROLLED
        for (int j = 0; j < STRIPS * limbs_of(codes).count * tokens; j++) {
            int t = j % tokens, limb = j / tokens % limbs_of(codes).count, s = j / tokens / limbs_of(codes).count;
            add_quad(codes, &dots[quad / quads][t][limb][s], limb, read_limb(codes, cursor, expanded, s, quad, limb),
                     broadcast_quad(x[t], quad), parts == 1 ? i : quad % quads, quads);
        }
    }
    UNROLLED
    for (int i = 0; i < parts * tokens * STRIPS; i++) {
        int s = i % STRIPS, t = i / STRIPS % tokens, part = i / STRIPS / tokens;
        dots[part][t][0][s].whole += dots[part][t][1][s].whole;
        sums[t][s] = add_scaled(sums[t][s], dots[part][t][0][s], cursor->groups[part][s], x[t], parts, part);
    }
}

/* Whole panels that are read side by side. */
struct streams {
    const struct matrix *matrix;
    const struct q8_block *const *x;
    int count;
    const char *panels[MAX_STREAMS];
    float *sums[MAX_STREAMS];
};

/* Like `codes` and `parts`, `tokens` is a constant here. */
INLINE void run_streams(enum element codes, int parts, int tokens, const struct streams *streams)
{
    const size_t step_bytes = element_bytes(codes, STEP * PANEL);
    const struct q8_block *x[2] = { streams->x[0], streams->x[1] };
    struct cursor cursors[MAX_STREAMS];
    floats sums[MAX_STREAMS][2][STRIPS] = { 0 };
    int count = MAX_STREAMS <= 2 ? count_streams(tokens, 0) : streams->count;
    UNROLLED_STREAMS
    for (int i = 0; i < count; i++)
        start_cursor(codes, &cursors[i], streams->matrix->encoding, streams->panels[i], 0);
    for (int col = 0, cols = streams->matrix->cols; col < cols; col += STEP, x[0]++, x[1]++) {
        UNROLLED_STREAMS
        for (int i = 0; i < count; i++) {
            struct cursor *cursor = &cursors[i];
            UNROLLED
            for (size_t line = 0; line <= step_bytes; line += 64)
                __builtin_prefetch(cursor->at + line + CODES_PREFETCH_BYTES);
            struct expanded_step expanded[STRIPS];
            enter_step(codes, parts, cursor, col, expanded);
            stream_step(codes, parts, tokens, cursor, expanded, x, sums[i]);
            cursor->at += step_bytes;
        }
    }
    UNROLLED_STREAMS
    for (int i = 0; i < count * tokens; i++)
        memcpy(streams->sums[i / tokens] + i % tokens * LINE_STRIDE, sums[i / tokens][i % tokens], sizeof **sums);
}

typedef void unpack_fn(const struct matrix *matrix, const char *panel, struct range cols, struct unpacked_step *steps,
                       int first_strip);

/* Each row of EACH_CODE gets kernels for steps of one group and of two. The compiler drops those that are not listed.
 */
#define DEFINE_STREAM(e, parts, tokens)                                        \
    static void stream_##e##_##parts##_##tokens(const struct streams *streams) \
    {                                                                          \
        if ((tokens) <= STREAM_TOKENS)                                         \
            run_streams(ELEMENT_##e, parts, tokens, streams);                  \
    }
#define DEFINE_PARTS(e, parts)                                                                          \
    DEFINE_STREAM(e, parts, 1)                                                                          \
    DEFINE_STREAM(e, parts, 2)                                                                          \
    static void unpack_##e##_##parts(const struct matrix *matrix, const char *panel, struct range cols, \
                                     struct unpacked_step *steps, int first_strip)                      \
    {                                                                                                   \
        unpack_line(ELEMENT_##e, parts, matrix, panel, cols, steps, first_strip);                       \
    }
#define DEFINE_CODE(e, bits, kind, pieces, scales, half_groups, max_level, ...)                                      \
    _Static_assert(!(half_groups) || (max_level) < 128 || (max_level) > 255, "EACH_CODE_TILE has no tile for this"); \
    DEFINE_PARTS(e, 1) DEFINE_PARTS(e, 2)
#define LIST_PARTS(e, parts, used, tile)                                                        \
    {                                                                                           \
        { (used) ? stream_##e##_##parts##_1 : NULL, (used) ? stream_##e##_##parts##_2 : NULL }, \
            (used) ? unpack_##e##_##parts : NULL, tile                                          \
    }
#define LIST_CODE(e, bits, kind, pieces, scales, half_groups, max_level, ...)                                  \
    [ELEMENT_##e] = { LIST_PARTS(e, 1, (kind) != KIND_CODEBOOK || !(half_groups), WHOLE_STEP_TILE(max_level)), \
                      LIST_PARTS(e, 2, half_groups, HALF_STEP_TILE(max_level)) },

EACH_CODE(DEFINE_CODE)

static const struct code_kernels {
    void (*stream[2])(const struct streams *streams); /* by the count of tokens */
    unpack_fn *unpack;
    void (*tile)(const struct code_tile *tile, int tokens);
} code_kernels[ELEMENT_COUNT][2] = { EACH_CODE(LIST_CODE) };

INLINE const struct code_kernels *kernels_for(const struct matrix *matrix)
{
    enum element codes = matrix->encoding.values;
    return &code_kernels[codes][element_has_codebook(codes) ? ELEMENT_TRAITS[codes].half_groups
                                                            : matrix->encoding.group == STEP / 2];
}

/* Multiplies one line of up to CODE_PANELS panels by all tokens. An unpaired panel is paired with itself. The first
 * tiles prefetch the `next` line. */
static void multiply_line(const struct matrix *matrix, const char *panel, int panels, struct range cols,
                          const char *next, const struct q8_block *const *x, int tokens, float *sums)
{
    struct unpacked_step unpacked[LINE / STEP];
    size_t pitch = panel_bytes(matrix->encoding, matrix->cols);
    for (int i = 0; i < CODE_PANELS; i++)
        kernels_for(matrix)->unpack(matrix, panel + MIN(i, panels - 1) * pitch, cols, unpacked, i * STRIPS);

    int steps = howmany(cols.count, STEP), count = howmany(tokens, CODE_TOKENS);
    int size = (int)panel_column_at(matrix->encoding, LINE), each = roundup(howmany(size, steps * count), 64);
    for (int i = 0, first = 0; i < count; i++) {
        int some = MIN(CODE_TOKENS, tokens - first), fetched = i * steps * each;
        struct code_tile tile = { unpacked,
                                  steps,
                                  x + first,
                                  cols.first / STEP,
                                  sums + first * LINE_STRIDE,
                                  next + fetched,
                                  pitch,
                                  fetched < size ? each : 0 };
        kernels_for(matrix)->tile(&tile, some);
        first += some;
    }
}

/* sums[t][r] = matrix[rows.first + r] . x[t]. `x` needs CODE_TOKENS more entries, which are only prefetched. */
static void multiply_codes(const struct matrix *matrix, struct range rows, const struct q8_block *const *x, int tokens,
                           float *sums)
{
    size_t size = panel_bytes(matrix->encoding, matrix->cols);
    const char *start = (const char *)matrix->panels + rows.first / PANEL * size;
    int panels = howmany(rows.count, PANEL);
    if (tokens <= STREAM_TOKENS) {
        for (int i = 0, run = howmany(panels, count_streams(tokens, panels * size)); i < run; i++) {
            /* Where the count is fixed, an unpaired panel is paired with itself. */
            struct streams streams = { matrix, x };
            streams.panels[MAX_STREAMS - 1] = start + i * size;
            streams.sums[MAX_STREAMS - 1] = sums + i * PANEL;
            for (int panel = i; panel < panels; panel += run, streams.count++) {
                streams.panels[streams.count] = start + panel * size;
                streams.sums[streams.count] = sums + panel * PANEL;
            }
            kernels_for(matrix)->stream[tokens - 1](&streams);
        }
        return;
    }
    for (int t = 0; t < tokens; t++)
        memset(sums + t * LINE_STRIDE, 0, sizeof *sums * roundup(panels, CODE_PANELS) * PANEL);

    /* All panels take one band of columns, whose inputs stay in L2, before any takes the next band. */
    int band = LINE * MAX(CACHED_INPUT_BYTES / (tokens * (int)sizeof(struct q8_block[LINE / STEP])), 1);
    for (int first = 0; first < matrix->cols; first += band) {
        int end = MIN(first + band, matrix->cols);
        for (int i = 0; i < panels; i += CODE_PANELS) {
            for (int col = first; col < end; col += LINE) {
                const char *panel = start + i * size;
                const char *next = col + LINE < end
                                       ? panel + panel_column_at(matrix->encoding, col + LINE)
                                       : panel + CODE_PANELS * size + panel_column_at(matrix->encoding, first);
                multiply_line(matrix, panel, panels - i, (struct range){ col, MIN(LINE, end - col) }, next, x, tokens,
                              sums + i * PANEL);
            }
        }
    }
}
