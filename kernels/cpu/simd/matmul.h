/* matmul.h: one work item of a matmul, from its inputs to its activation. */
#pragma once

#include "kernels/cpu/simd/matmul_codes.h"
#include "kernels/cpu/simd/matmul_floats.h"

static void dot_rows_codes(const struct matmul *matmul, const struct matrix *matrix, struct range rows,
                           struct range tokens, float *sums)
{
    const struct q8_block *x[ITEM_TOKENS + CODE_TOKENS];
    for (int t = 0; t < tokens.count; t++)
        x[t] = matrix->encoding.permuted ? matmul_gathered(matmul, matrix, tokens.first + t)
                                         : matmul_q8(matmul, tokens.first + t);
    for (int t = 0; t < CODE_TOKENS; t++)
        x[tokens.count + t] = x[t];
    multiply_codes(matrix, rows, x, tokens.count, sums);
}

/* Takes the columns one line at a time, so that a few tokens' inputs stay in L1 and the shared weights in L2. */
static void dot_rows_floats(const struct matmul *matmul, const struct matrix *matrix, struct range rows,
                            struct range tokens, int at, struct thread_scratch *scratch)
{
    int parts = howmany(tokens.count, TILE_TOKENS);
    for (int col = 0; col < matrix->cols; col += LINE) {
        struct range cols = { col, MIN(LINE, matrix->cols - col) };
        for (int i = 0; i < parts; i++) {
            int first = tokens.count * i / parts, count = tokens.count * (i + 1) / parts - first;
            for (int t = 0; t < count; t++)
                memcpy(scratch->inputs[t], matmul_input(matmul, tokens.first + first + t) + col,
                       cols.count * sizeof(float));
            multiply_lines(matrix, rows, cols, scratch->inputs[0], count, scratch->sums[first] + at, col > 0, NULL);
        }
    }
}

/* Leaves each token's sums in its line of the scratch, starting at index `at`. */
static void dot_rows(const struct matmul *matmul, const struct matrix *matrix, struct range rows, struct range tokens,
                     int at, struct thread_scratch *scratch)
{
    if (element_is_code(matrix->encoding.values))
        dot_rows_codes(matmul, matrix, rows, tokens, scratch->sums[0] + at);
    else if (tokens.count > 1)
        dot_rows_floats(matmul, matrix, rows, tokens, at, scratch);
    else /* a single token reads each panel from end to end */
        multiply_lines(matrix, rows, (struct range){ 0, matrix->cols }, matmul_input(matmul, tokens.first), 1,
                       scratch->sums[0] + at, false, NULL);
}

INLINE floats biased(const struct matrix *matrix, const float *sums, int row, int count)
{
    return matrix->bias ? load(sums) + load_some((const float *)matrix->bias + row, count) : load(sums);
}

/* The normal distribution's tail is by Abramowitz and Stegun's 7.1.26, to within 1e-7. */
INLINE floats gelu(floats x)
{
    floats z = larger(-x, x) * 0.707106781f, t = 1 / fused(z, splat(0.3275911f), splat(1));
    floats series = fused(splat(1.061405429f), t, splat(-1.453152027f));
    series = fused(series, t, splat(1.421413741f));
    series = fused(series, t, splat(-0.284496736f));
    series = fused(series, t, splat(0.254829592f));
    floats tail = series * t * exponential(-z * z) * 0.5f;
    return x * select_lanes(x < 0, tail, 1 - tail);
}

INLINE floats activate(struct activation activation, floats gate, floats up)
{
    floats limit = splat(activation.limit);
    switch (activation.kind) {
    case ACTIVATION_SWIGLU:
        return swish(gate, 1) * up;
    case ACTIVATION_CLAMPED:
        return swish(smaller(limit, gate), activation.slope) * (smaller(limit, larger(-limit, up)) + 1);
    case ACTIVATION_RELU2:
        return larger(splat(0), up) * up;
    case ACTIVATION_GELU:
        return gelu(up);
    case ACTIVATION_GEGLU:
        return gelu(gate) * up;
    case ACTIVATION_GEGLU_TANH:
        return gate / (1 + exponential(-GELU_TANH_LOGIT(gate))) * up;
    default:
        return up;
    }
}

static void finish_token(const struct matmul *matmul, struct range rows, int token, const float *sums)
{
    float *y = matmul_output(matmul, token) + rows.first;
    for (int r = 0; r < rows.count; r += LANES) {
        int left = rows.count - r;
        floats gate = matmul->gate.rows ? biased(&matmul->gate, sums + ITEM_ROWS + r, rows.first + r, left) : splat(0);
        floats value = activate(matmul->activation, gate, biased(&matmul->matrix, sums + r, rows.first + r, left));
        store_some(y + r, fused(value, splat(matmul->scale), matmul->add ? load_some(y + r, left) : splat(0)), left);
    }
}

static void run_matmul(const struct matmul *matmul, struct range rows, struct range tokens,
                       struct thread_scratch *scratch)
{
    dot_rows(matmul, &matmul->matrix, rows, tokens, 0, scratch);
    if (matmul->gate.rows)
        dot_rows(matmul, &matmul->gate, rows, tokens, ITEM_ROWS, scratch);
    for (int t = 0; t < tokens.count; t++)
        finish_token(matmul, rows, tokens.first + t, scratch->sums[t]);
}
