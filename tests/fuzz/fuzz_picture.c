/* Any bytes, as EXIF and as an image, whose markers we walk before its codec does. */
#include "media/image/exif.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str file = { (const char *)data, size };
    struct picture picture;
    struct err err;
    float out[2 * 3 * 3];
    exif_orientation(file);
    if (picture_decode(file, &picture, &err) < 0)
        return 0;
    picture_resize(&picture, (struct extent){ 2, 3 }, FILTER_BILINEAR, out);
    free(picture.rgb);
    return 0;
}
