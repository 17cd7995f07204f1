/* Any bytes, as EXIF and as an image, whose markers we walk before its codec does. */
#include "media/image/image.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str file = { (const char *)data, size };
    struct image image;
    struct err err;
    float out[2 * 3 * 3];
    exif_orientation(file);
    if (image_decode(file, &image, &err) < 0)
        return 0;
    image_resize(&image, (struct extent){ 2, 3 }, FILTER_BILINEAR, out);
    free(image.rgb);
    return 0;
}
