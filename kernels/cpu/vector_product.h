/* vector_product.h: a share of a product, from its inputs to its activation, for whichever tier includes it.
 *
 * It goes along the columns a line at a time, so that a few tokens' inputs stay in L1 and the weights that all tokens
 * use in L2. A lone token needs neither, and reads each panel from end to end. */
#pragma once

#include "kernels/cpu/vector_codes.h"
#include "kernels/cpu/vector_floats.h"

/* One line of a few tokens. */
static void add_line(const struct product *product, const struct matrix *matrix, struct range rows, struct range cols,
                     struct range tokens, float *sums, struct workspace *space)
{
    if (!element_is_code(matrix->encoding.values)) {
        for (int t = 0; t < tokens.count; t++)
            memcpy(space->inputs[t], product_input(product, tokens.first + t) + cols.first, cols.count * sizeof(float));
        multiply_lines(matrix, rows, cols, space->inputs[0], tokens.count, sums, cols.first > 0);
        return;
    }
    for (int t = 0; t < tokens.count; t++)
        memcpy(space->rounded[t], product_rounded(product, tokens.first + t) + cols.first / STEP,
               howmany(cols.count, STEP) * sizeof(struct rounded));
    multiply_codes(matrix, rows, cols, space->rounded[0], tokens.count, sums);
}

/* Leaves each token's sums in its line of the workspace, from `at`. */
static void sum_up(const struct product *product, const struct matrix *matrix, struct range rows, struct range tokens,
                   int at, struct workspace *space)
{
    bool codes = element_is_code(matrix->encoding.values);
    struct range all = { 0, matrix->cols };
    if (tokens.count == 1 && codes) {
        multiply_codes(matrix, rows, all, product_rounded(product, tokens.first), 1, space->sums[0] + at);
    } else if (tokens.count == 1) {
        multiply_lines(matrix, rows, all, product_input(product, tokens.first), 1, space->sums[0] + at, false);
    } else {
        int parts = howmany(tokens.count, codes ? ROUNDED_TOKENS : TILE_TOKENS);
        for (int col = 0; col < all.count; col += LINE) {
            for (int i = 0; i < parts; i++) {
                int first = tokens.count * i / parts, end = tokens.count * (i + 1) / parts;
                add_line(product, matrix, rows, (struct range){ col, MIN(LINE, all.count - col) },
                         (struct range){ tokens.first + first, end - first }, space->sums[first] + at, space);
            }
        }
    }
}

INLINE floats biased(const struct matrix *matrix, const float *sums, int row, int count)
{
    return matrix->bias ? load(sums) + load_some((const float *)matrix->bias + row, count) : load(sums);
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
    default:
        return up;
    }
}

static void finish_token(const struct product *product, struct range rows, int token, const float *sums)
{
    float *y = product->y + (size_t)token * product->matrix.rows + rows.first;
    for (int r = 0; r < rows.count; r += LANES) {
        int left = rows.count - r;
        floats gate =
            product->gate.rows ? biased(&product->gate, sums + SHARE_ROWS + r, rows.first + r, left) : splat(0);
        floats value = activate(product->activation, gate, biased(&product->matrix, sums + r, rows.first + r, left));
        store_some(y + r, fused(value, splat(product->scale), product->add ? load_some(y + r, left) : splat(0)), left);
    }
}

static void multiply(const struct product *product, struct range rows, struct range tokens, struct workspace *space)
{
    sum_up(product, &product->matrix, rows, tokens, 0, space);
    if (product->gate.rows)
        sum_up(product, &product->gate, rows, tokens, SHARE_ROWS, space);
    for (int t = 0; t < tokens.count; t++)
        finish_token(product, rows, tokens.first + t, space->sums[t]);
}
