#include "media/image/bitmap.h"

#include <inttypes.h>

static int refuse_memory(struct extent extent, struct err *err)
{
    return err_set(err, ERR_OUT_OF_MEMORY, "no memory for an image of %dx%d pixels; scale it down", extent.width,
                   extent.height);
}

int canvas_allocate(struct canvas *canvas, int64_t width, int64_t height, enum canvas_layout layout, struct err *err)
{
    if (width < 1 || height < 1)
        return err_set(err, ERR_INVALID_REQUEST, "the image has no pixels; export it again");
    if (width > PICTURE_MAX_SIDE || height > PICTURE_MAX_SIDE || width * height > PICTURE_MAX_PIXELS)
        return err_set(err, ERR_INVALID_REQUEST,
                       "the image has %" PRId64 "x%" PRId64 " pixels, and the limits are %d a side and %d million in "
                       "all; scale it down",
                       width, height, PICTURE_MAX_SIDE, PICTURE_MAX_PIXELS / 1000000);
    canvas->extent = (struct extent){ (int)width, (int)height };
    canvas->layout = layout;
    canvas->pixels = calloc(height, canvas_row_bytes(canvas));
    return canvas->pixels ? 0 : refuse_memory(canvas->extent, err);
}

/* From four bytes a pixel to three, in place. The fourth scales the colour, and alpha lets white through as well. */
static void flatten(struct canvas *canvas)
{
    uint8_t *pixels = canvas->pixels;
    size_t count = (size_t)canvas->extent.width * canvas->extent.height;
    for (size_t i = 0; i < count; i++) {
        unsigned share = pixels[4 * i + 3], white = canvas->layout == CANVAS_RGBA ? 255 * (255 - share) : 0;
        for (int c = 0; c < 3; c++)
            pixels[3 * i + c] = (pixels[4 * i + c] * share + white + 127) / 255;
    }
    canvas->layout = CANVAS_RGB;
}

static void copy_upright(const struct canvas *canvas, const struct picture *to)
{
    struct orientation how = canvas->orientation;
    size_t row = canvas_row_bytes(canvas), across = how.transpose ? row : 3, down = how.transpose ? 3 : row;
    int width = to->extent.width, height = to->extent.height;
    uint8_t *out = to->rgb;
    for (int y = 0; y < height; y++) {
        const uint8_t *line = canvas->pixels + (how.flip ? height - 1 - y : y) * down;
        for (int x = 0; x < width; x++, out += 3)
            memcpy(out, line + (how.mirror ? width - 1 - x : x) * across, 3);
    }
}

int canvas_finish(struct canvas *canvas, struct picture *ret, struct err *err)
{
    struct orientation how = canvas->orientation;
    struct picture picture = { canvas->extent };
    if (canvas->layout != CANVAS_RGB)
        flatten(canvas);
    if (!how.transpose && !how.mirror && !how.flip) {
        *ret = (struct picture){ canvas->extent, TAKE(canvas->pixels) };
        return 0;
    }
    if (how.transpose)
        picture.extent = (struct extent){ canvas->extent.height, canvas->extent.width };
    if (!(picture.rgb = malloc(canvas->extent.height * canvas_row_bytes(canvas))))
        return refuse_memory(picture.extent, err);
    copy_upright(canvas, &picture);
    *ret = picture;
    return 0;
}
