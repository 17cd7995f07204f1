#include "media/image/image.h"

#include "media/file_type.h"
#include "media/image/bitmap.h"

static int paint(struct str file, struct canvas *canvas, struct err *err)
{
    switch (kind_of(file).reader) {
    case READER_JPEG:
        return canvas_of_jpeg(file, canvas, err);
    case READER_PNG:
        return canvas_of_png(file, canvas, err);
    case READER_WEBP:
        return canvas_of_webp(file, canvas, err);
    default:
        return kind_refuse(file, "a JPEG, PNG or WebP image", err);
    }
}

int picture_decode(struct str file, struct picture *ret, struct err *err)
{
    struct canvas canvas = { 0 };
    int status = paint(file, &canvas, err) < 0 ? -1 : canvas_finish(&canvas, ret, err);
    free(canvas.pixels);
    return status;
}
