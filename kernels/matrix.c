/* Reads packed panels one value at a time. This is the reference, so it is written to be clear rather than fast. */
#include "kernels/matrix.h"

static unsigned code_at(const uint8_t *planes, int bits, int lane, int col)
{
    unsigned code = 0;
    for (int width = 8, low = 0, quad = col / 4; width > 0; width /= 2) {
        if (!(bits & width))
            continue;
        unsigned byte = planes[(quad % width * PANEL + lane) * 4 + col % 4];
        code |= (byte >> (quad / width * width) & ((1u << width) - 1)) << low;
        planes += width * PANEL * 4;
        low += width;
    }
    return code;
}

/* `col` counts from the start of the step. */
static float value_in_step(struct encoding encoding, const uint8_t *panel, const uint8_t *step, int lane, int col)
{
    const struct element_traits *traits = &ELEMENT_TRAITS[encoding.values];
    if (encoding.values == ELEMENT_E4M3)
        return element_value(ELEMENT_E4M3, step, (col / 2 * PANEL + lane) * 2 + col % 2);
    unsigned code = code_at(step, traits->bits, lane, col);
    if (traits->kind == KIND_PANEL_TABLE)
        return element_value(ELEMENT_F32, panel + panel_table_at(encoding), code);
    if (traits->kind == KIND_LOOKUP)
        return traits->unit * ((float)traits->levels[0][code] - traits->zero);
    return (float)code - (float)encoding.zero;
}

static void unpack_step(struct encoding encoding, const uint8_t *panel, const uint8_t *step, int lane, float *values)
{
    if (element_has_codebook(encoding.values))
        codebook_unpack(encoding.values, step, lane, values);
    else
        for (int col = 0; col < STEP; col++)
            values[col] = value_in_step(encoding, panel, step, lane, col);
}

static float offset_in_group(struct encoding encoding, const uint8_t *group, int lane)
{
    return encoding.scales == ELEMENT_NIBBLES ? (float)(group[lane] >> 4)
                                              : element_value(encoding.scales, group, PANEL + lane);
}

static void unpack_quantized(const struct matrix *matrix, const uint8_t *panel, int lane, float *out)
{
    struct encoding encoding = matrix->encoding;
    const int32_t *order = (const int32_t *)matrix_order(matrix);
    int cols = matrix->cols;
    float row_scale = encoding.row_scales ? element_value(ELEMENT_F32, panel, lane) : 1, scale = 1, offset = 0;
    float block_scale = 1, block_offset = 1;
    for (int first = 0; first < cols; first += STEP) {
        const uint8_t *group = panel + panel_column_at(encoding, first);
        const uint8_t *step =
            panel + panel_column_at(encoding, first + STEP) - element_bytes(encoding.values, STEP * PANEL);
        if (encoding_has_blocks(encoding) && first % BLOCK == 0) {
            block_scale = element_value(ELEMENT_F16, group, lane);
            block_offset = encoding.offsets ? element_value(ELEMENT_F16, group, PANEL + lane) : 0;
            group += panel_block_bytes(encoding);
        }
        float values[STEP];
        unpack_step(encoding, panel, step, lane, values);
        for (int col = first; col < MIN(first + STEP, cols); col++) {
            if (encoding.group && col % encoding.group == 0) {
                scale = block_scale * element_value(encoding.scales, group, lane);
                offset = encoding.offsets ? block_offset * offset_in_group(encoding, group, lane) : 0;
                group += panel_group_bytes(encoding);
            }
            out[order ? order[col] : col] = row_scale * (scale * values[col - first] + offset);
        }
    }
}

void matrix_unpack_row(const struct matrix *matrix, int row, float *out)
{
    struct encoding encoding = matrix->encoding;
    const uint8_t *panel = (const uint8_t *)matrix->panels + row / PANEL * panel_bytes(encoding, matrix->cols);
    size_t together = encoding.values == ELEMENT_BF16 ? 2 : 1, lane = row % PANEL;
    if (!element_is_float(encoding.values)) {
        unpack_quantized(matrix, panel, (int)lane, out);
        return;
    }
    for (size_t col = 0; col < (size_t)matrix->cols; col++) {
        size_t within = col & (together - 1);
        out[col] = element_value(encoding.values, panel, (col - within) * PANEL + lane * together + within);
    }
}
