/* Each scale is rounded to BF16 before the codes are chosen, so its own precision costs nothing. */
#include "checkpoint/quant/quantize.h"

#include <math.h>

const struct encoding encoding_q8 = { ELEMENT_UINT8, ELEMENT_BF16, STEP, .zero = 128 };
const struct encoding encoding_q4 = { ELEMENT_UINT4, ELEMENT_BF16, STEP, .offsets = true };

/* value = scale * code + offset */
struct line {
    float scale, offset;
};

static float kept(float value)
{
    uint16_t bits = bf16_from_float(value);
    return element_value(ELEMENT_BF16, &bits, 0);
}

static void choose_codes(const float *values, int count, struct line line, float largest, uint8_t *codes)
{
    float inverse = line.scale > 1e-30f ? 1 / line.scale : 0, shift = 0.5f - line.offset * inverse;
    for (int i = 0; i < count; i++) {
        float code = values[i] * inverse + shift;
        codes[i] = (uint8_t)(code > 0 ? MIN(code, largest) : 0);
    }
}

/* The line that best fits these codes, by least squares. */
static struct line refit(const float *values, const uint8_t *codes, int count, struct line line)
{
    int sum = 0, squares = 0;
    float total = 0, products = 0;
    for (int i = 0; i < count; i++) {
        sum += codes[i];
        squares += codes[i] * codes[i];
        total += values[i];
        products += values[i] * (float)codes[i];
    }
    int spread = count * squares - sum * sum;
    if (spread > 0)
        line.scale = kept(((float)count * products - (float)sum * total) / (float)spread);
    line.offset = kept((total - line.scale * (float)sum) / (float)count);
    return line;
}

static struct line round_to_nibbles(const float *values, int count, float low, float high, uint8_t *pairs)
{
    uint8_t codes[STEP] = { 0 };
    struct line line = { high / 15 - low / 15, low };
    choose_codes(values, count, line, 15, codes);
    line = refit(values, codes, count, line);
    choose_codes(values, count, line, 15, codes);
    for (int i = 0; i < count; i += 2)
        pairs[i / 2] = (uint8_t)(codes[i] | codes[i + 1] << 4);
    return line;
}

bool quantize_row(struct encoding encoding, const float *values, int cols, const struct unpacked *to)
{
    uint16_t *scales = to->scales, *offsets = to->offsets;
    for (int col = 0; col < cols; col += STEP, values += STEP) {
        int count = MIN(STEP, cols - col);
        float low = values[0], high = low;
        bool finite = true;
        for (int i = 0; i < count; i++) {
            low = MIN(values[i], low);
            high = MAX(values[i], high);
            finite &= isfinite(values[i]) != 0;
        }
        if (!finite)
            return false;
        uint8_t *codes = (uint8_t *)to->values + element_bytes(encoding.values, col);
        struct line line = { kept(MAX(high, -low) / 127) };
        if (encoding.offsets) {
            line = round_to_nibbles(values, count, low, high, codes);
            *offsets++ = bf16_from_float(line.offset);
        } else {
            choose_codes(values, count, (struct line){ line.scale, -128 * line.scale }, 255, codes);
        }
        *scales++ = bf16_from_float(line.scale);
    }
    return true;
}
