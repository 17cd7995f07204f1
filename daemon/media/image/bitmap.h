/* bitmap.h: an image as its codec gives it, and the codecs. */
#pragma once

#include "media/image/image.h"

enum bitmap_layout { BITMAP_RGB, BITMAP_RGBA, BITMAP_CMYK /* inverted, as Adobe stores it: 255 is no ink */ };

struct bitmap {
    struct extent extent;
    enum bitmap_layout layout;
    struct orientation orientation;
    uint8_t *pixels;
};

static inline size_t bitmap_row_bytes(const struct bitmap *bitmap)
{
    return (size_t)bitmap->extent.width * (bitmap->layout == BITMAP_RGB ? 3 : 4);
}

/* Checks a header's sizes, and gives zeroed pixels. */
MUST_USE int bitmap_allocate(struct bitmap *bitmap, int64_t width, int64_t height, enum bitmap_layout layout,
                             struct err *err);

/* Converts the bitmap to upright RGB. Its pixels move to `ret`. */
MUST_USE int bitmap_finish(struct bitmap *bitmap, struct image *ret, struct err *err);

/* Each decoder fills a zeroed bitmap. Free `pixels`, even after a failure. */
MUST_USE int bitmap_from_jpeg(struct str file, struct bitmap *bitmap, struct err *err);
MUST_USE int bitmap_from_png(struct str file, struct bitmap *bitmap, struct err *err);
MUST_USE int bitmap_from_webp(struct str file, struct bitmap *bitmap, struct err *err);
