/* bitmap.h: an image as its codec gives it, and the codecs. */
#pragma once

#include "media/image/image.h"

enum canvas_layout { CANVAS_RGB, CANVAS_RGBA, CANVAS_CMYK /* inverted, as Adobe stores it: 255 is no ink */ };

struct canvas {
    struct extent extent;
    enum canvas_layout layout;
    struct orientation orientation;
    uint8_t *pixels;
};

static inline size_t canvas_row_bytes(const struct canvas *canvas)
{
    return (size_t)canvas->extent.width * (canvas->layout == CANVAS_RGB ? 3 : 4);
}

/* Checks a header's sizes, and gives zeroed pixels. */
MUST_USE int canvas_allocate(struct canvas *canvas, int64_t width, int64_t height, enum canvas_layout layout,
                             struct err *err);

/* Makes it upright RGB, whose pixels go to `ret`. */
MUST_USE int canvas_finish(struct canvas *canvas, struct picture *ret, struct err *err);

/* Each fills a zeroed canvas. Free `pixels`, even after a failure. */
MUST_USE int canvas_of_jpeg(struct str file, struct canvas *canvas, struct err *err);
MUST_USE int canvas_of_png(struct str file, struct canvas *canvas, struct err *err);
MUST_USE int canvas_of_webp(struct str file, struct canvas *canvas, struct err *err);
