#include "media/image/image.h"

#include "media/file_type.h"
#include "media/image/bitmap.h"

static int paint(struct str file, struct bitmap *bitmap, struct err *err)
{
    switch (file_type_of(file).decoder) {
    case DECODER_JPEG:
        return bitmap_from_jpeg(file, bitmap, err);
    case DECODER_PNG:
        return bitmap_from_png(file, bitmap, err);
    case DECODER_WEBP:
        return bitmap_from_webp(file, bitmap, err);
    default:
        return file_type_refuse(file, "a JPEG, PNG or WebP image", err);
    }
}

int image_decode(struct str file, struct image *ret, struct err *err)
{
    struct bitmap bitmap = { 0 };
    int status = paint(file, &bitmap, err) < 0 ? -1 : bitmap_finish(&bitmap, ret, err);
    free(bitmap.pixels);
    return status;
}
