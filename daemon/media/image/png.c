/* PNG, by libpng, which reports an error by a long jump. Its simplified API would apply gamma, as Pillow does not. */
#include "media/image/bitmap.h"
#include "media/image/image.h"

#include <png.h>

static void on_error(png_structp png, const char *message)
{
    err_write(png_get_error_ptr(png), ERR_INVALID_REQUEST, "cannot decode the PNG (%s); export it again", message);
    png_longjmp(png, 1);
}

static void on_warning(UNUSED png_structp png, UNUSED const char *message)
{
}

static void on_read(png_structp png, uint8_t *into, size_t size)
{
    struct str *rest = png_get_io_ptr(png);
    if (size > rest->size) {
        err_write(png_get_error_ptr(png), ERR_INVALID_REQUEST, "the PNG is cut short; send the whole file");
        png_longjmp(png, 1);
    }
    memcpy(into, rest->at, size);
    *rest = (struct str){ rest->at + size, rest->size - size };
}

static int decode(png_structp png, png_infop info, struct bitmap *bitmap, struct err *err)
{
    if (setjmp(png_jmpbuf(png)))
        return -1;
    /* Text and profiles are skipped, which could inflate to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (const uint8_t *)"eXIf", 1);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours are lower, and explain themselves */
    png_read_info(png, info);
    bool alpha = (png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA) || png_get_valid(png, info, PNG_INFO_tRNS);
    if (bitmap_allocate(bitmap, png_get_image_width(png, info), png_get_image_height(png, info),
                        alpha ? BITMAP_RGBA : BITMAP_RGB, err) < 0)
        return -1;

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    if (alpha) /* a tRNS that proves unusable still leaves four bytes */
        png_set_add_alpha(png, 0xff, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != bitmap_row_bytes(bitmap))
        png_error(png, "its chunks disagree about its colours");
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < bitmap->extent.height; y++)
            png_read_row(png, bitmap->pixels + y * bitmap_row_bytes(bitmap), NULL);
    png_read_end(png, info); /* eXIf may follow the pixels */

    uint8_t *exif = NULL;
    png_uint_32 size = 0;
    png_get_eXIf_1(png, info, &size, &exif);
    bitmap->orientation = exif_orientation((struct str){ (const char *)exif, size });
    return 0;
}

int bitmap_from_png(struct str file, struct bitmap *bitmap, struct err *err)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, on_read);
    int status = info ? decode(png, info, bitmap, err) : err_set(err, ERR_INTERNAL, "cannot start libpng");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}
