/* Each row of the result is a blend of whole rows, which is then resampled along its length. Positions are rounded to
 * F32 where torch rounds them (ATen's UpSampleKernel.cpp): across a photograph that can be a tenth of a level. */
#include "media/image/image.h"

#include "proto/util/mem.h"

#include <math.h>

/* The samples that make one new sample. */
struct taps {
    int first, count;
    float *weights;
};

static struct taps bilinear(int from, float scale, int i, struct arena *arena)
{
    float position = fmaxf(scale * (i + 0.5F) - 0.5F, 0);
    struct taps taps = { MIN((int)position, from - 1), 1, arena_alloc(arena, 2, sizeof(float)) };
    taps.count += taps.first + 1 < from;
    taps.weights[1] = taps.count == 2 ? position - taps.first : 0;
    taps.weights[0] = 1 - taps.weights[1];
    return taps;
}

/* Keys's, with a = -0.5. */
static float cubic(float t)
{
    return t < 1 ? (1.5F * t - 2.5F) * t * t + 1 : t < 2 ? ((-0.5F * t + 2.5F) * t - 4) * t + 2 : 0;
}

static struct taps bicubic(int from, float scale, int i, struct arena *arena)
{
    float centre = scale * (i + 0.5F), stretch = fmaxf(scale, 1), sum = 0;
    struct taps taps = { MAX((int)(centre - 2 * stretch + 0.5), 0) };
    taps.count = MIN((int)(centre + 2 * stretch + 0.5), from) - taps.first;
    taps.weights = arena_alloc(arena, taps.count, sizeof(float));
    for (int j = 0; j < taps.count; j++)
        sum += taps.weights[j] = cubic(fabsf((taps.first + j - centre + 0.5F) / stretch));
    for (int j = 0; j < taps.count; j++)
        taps.weights[j] /= sum;
    return taps;
}

static const struct taps *plan_axis(int from, int to, enum filter filter, struct arena *arena)
{
    struct taps *axis = arena_alloc(arena, to, sizeof *axis);
    for (int i = 0; i < to; i++)
        axis[i] = (filter == FILTER_BILINEAR ? bilinear : bicubic)(from, (float)from / to, i, arena);
    return axis;
}

static void add_row(float *restrict sum, const uint8_t *restrict row, float weight, size_t size)
{
    size_t i = 0;
    for (; i + 16 <= size; i += 16) /* GCC's -O2 vectorizes only loops of a known length */
        for (int j = 0; j < 16; j++)
            sum[i + j] += weight * row[i + j];
    for (; i < size; i++)
        sum[i] += weight * row[i];
}

static void blend_pixels(const float *row, const struct taps *taps, float *out)
{
    const float *pixel = row + 3 * taps->first;
    float red = 0, green = 0, blue = 0;
    for (int j = 0; j < taps->count; j++, pixel += 3) {
        red += taps->weights[j] * pixel[0];
        green += taps->weights[j] * pixel[1];
        blue += taps->weights[j] * pixel[2];
    }
    out[0] = red;
    out[1] = green;
    out[2] = blue;
}

void image_resize(const struct image *image, struct extent to, enum filter filter, float *out)
{
    struct arena arena = { 0 };
    const struct taps *across = plan_axis(image->extent.width, to.width, filter, &arena);
    const struct taps *down = plan_axis(image->extent.height, to.height, filter, &arena);
    size_t size = (size_t)image->extent.width * 3;
    float *row = arena_alloc(&arena, size, sizeof *row);
    for (int y = 0; y < to.height; y++) {
        memset(row, 0, size * sizeof *row);
        for (int j = 0; j < down[y].count; j++)
            add_row(row, image->rgb + (down[y].first + j) * size, down[y].weights[j], size);
        for (int x = 0; x < to.width; x++, out += 3)
            blend_pixels(row, &across[x], out);
    }
    arena_done(&arena);
}
