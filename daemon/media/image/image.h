/* image.h: a JPEG, PNG or WebP file as its viewer sees it, and the same at another size. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdint.h>

/* A larger image is refused by its header. */
enum { IMAGE_MAX_SIDE = 32768, IMAGE_MAX_PIXELS = 1 << 27 };

struct extent {
    int width, height;
};

/* What makes stored pixels upright, in this order: rows become columns, left becomes right, top becomes bottom. */
struct orientation {
    bool transpose, mirror, flip;
};

struct image {
    struct extent extent;
    uint8_t *rgb; /* [height][width][3] */
};

/* Gives the image upright and laid over white; of an animation, the first frame. Ignores colour profiles. Free
 * `rgb`. */
MUST_USE int image_decode(struct str file, struct image *ret, struct err *err);

/* The filters match torch's interpolate(), in floats that are neither rounded nor clamped. */
enum filter { FILTER_BILINEAR, FILTER_BICUBIC_ANTIALIASED };

/* `out` is [height][width][3], on the scale of 0 to 255. It needs little other memory: one row, and the weights. */
void image_resize(const struct image *image, struct extent to, enum filter filter, float *out);

/* exif.c: From a TIFF structure, with or without JPEG's "Exif" before it. What is absent or malformed means upright. */
struct orientation exif_orientation(struct str exif);
