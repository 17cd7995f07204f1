/* exif.c: which way up a camera was held. */
#include "media/image/image.h"

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4 };

static const struct orientation ORIENTATIONS[] = {
    [2] = { .mirror = true },
    [3] = { .mirror = true, .flip = true },
    [4] = { .flip = true },
    [5] = { .transpose = true },
    [6] = { .transpose = true, .mirror = true },
    [7] = { .transpose = true, .mirror = true, .flip = true },
    [8] = { .transpose = true, .flip = true },
};

/* 0 beyond the end. */
static uint32_t number_at(struct str tiff, uint64_t at, int size)
{
    uint32_t value = 0;
    for (int i = 0; i < size && at + size <= tiff.size; i++)
        value = value << 8 | (uint8_t)tiff.at[at + (tiff.at[0] == 'M' ? i : size - 1 - i)];
    return value;
}

static uint32_t orientation_tag(struct str tiff)
{
    if (tiff.size < HEADER_BYTES || (memcmp(tiff.at, "II*\0", 4) != 0 && memcmp(tiff.at, "MM\0*", 4) != 0))
        return 0;
    uint64_t directory = number_at(tiff, 4, 4), count = number_at(tiff, directory, 2);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t entry = directory + 2 + i * ENTRY_BYTES;
        uint32_t type = number_at(tiff, entry + 2, 2);
        if (number_at(tiff, entry, 2) == TAG_ORIENTATION && (type == TYPE_SHORT || type == TYPE_LONG))
            return number_at(tiff, entry + 8, type == TYPE_SHORT ? 2 : 4);
    }
    return 0;
}

struct orientation exif_orientation(struct str exif)
{
    if (exif.size >= 6 && memcmp(exif.at, "Exif\0", 6) == 0)
        exif = (struct str){ exif.at + 6, exif.size - 6 };
    uint32_t tag = orientation_tag(exif);
    return ORIENTATIONS[tag < COUNT(ORIENTATIONS) ? tag : 0];
}
