#include "media/image/bitmap.h"

#include <inttypes.h>

static int refuse_memory(struct extent extent, struct err *err)
{
    return err_set(err, ERR_OUT_OF_MEMORY, "no memory for an image of %dx%d pixels; scale it down", extent.width,
                   extent.height);
}

int bitmap_allocate(struct bitmap *bitmap, int64_t width, int64_t height, enum bitmap_layout layout, struct err *err)
{
    if (width < 1 || height < 1)
        return err_set(err, ERR_INVALID_REQUEST, "the image has no pixels; export it again");
    if (width > IMAGE_MAX_SIDE || height > IMAGE_MAX_SIDE || width * height > IMAGE_MAX_PIXELS)
        return err_set(err, ERR_INVALID_REQUEST,
                       "the image has %" PRId64 "x%" PRId64 " pixels, and the limits are %d a side and %d million in "
                       "all; scale it down",
                       width, height, IMAGE_MAX_SIDE, IMAGE_MAX_PIXELS / 1000000);
    bitmap->extent = (struct extent){ (int)width, (int)height };
    bitmap->layout = layout;
    bitmap->pixels = calloc(height, bitmap_row_bytes(bitmap));
    return bitmap->pixels ? 0 : refuse_memory(bitmap->extent, err);
}

/* From four bytes a pixel to three, in place. The fourth scales the colour, and alpha lets white through as well. */
static void flatten(struct bitmap *bitmap)
{
    uint8_t *pixels = bitmap->pixels;
    size_t count = (size_t)bitmap->extent.width * bitmap->extent.height;
    for (size_t i = 0; i < count; i++) {
        unsigned share = pixels[4 * i + 3], white = bitmap->layout == BITMAP_RGBA ? 255 * (255 - share) : 0;
        for (int c = 0; c < 3; c++)
            pixels[3 * i + c] = (pixels[4 * i + c] * share + white + 127) / 255;
    }
    bitmap->layout = BITMAP_RGB;
}

static void copy_upright(const struct bitmap *bitmap, const struct image *to)
{
    struct orientation how = bitmap->orientation;
    size_t row = bitmap_row_bytes(bitmap), across = how.transpose ? row : 3, down = how.transpose ? 3 : row;
    int width = to->extent.width, height = to->extent.height;
    uint8_t *out = to->rgb;
    for (int y = 0; y < height; y++) {
        const uint8_t *line = bitmap->pixels + (how.flip ? height - 1 - y : y) * down;
        for (int x = 0; x < width; x++, out += 3)
            memcpy(out, line + (how.mirror ? width - 1 - x : x) * across, 3);
    }
}

int bitmap_finish(struct bitmap *bitmap, struct image *ret, struct err *err)
{
    struct orientation how = bitmap->orientation;
    struct image image = { bitmap->extent };
    if (bitmap->layout != BITMAP_RGB)
        flatten(bitmap);
    if (!how.transpose && !how.mirror && !how.flip) {
        *ret = (struct image){ bitmap->extent, TAKE(bitmap->pixels) };
        return 0;
    }
    if (how.transpose)
        image.extent = (struct extent){ bitmap->extent.height, bitmap->extent.width };
    if (!(image.rgb = malloc(bitmap->extent.height * bitmap_row_bytes(bitmap))))
        return refuse_memory(image.extent, err);
    copy_upright(bitmap, &image);
    *ret = image;
    return 0;
}
