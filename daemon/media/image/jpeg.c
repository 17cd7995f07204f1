/* JPEG, by TurboJPEG. */
#include "media/image/bitmap.h"
#include "media/image/image.h"

#include <turbojpeg.h>

/* Encoders write about ten. Each costs a pass over the whole image, however few bytes it has. */
enum { MAX_SCANS = 100 };

enum { FIRST_SEGMENT = 0xc0, FIRST_RESTART = 0xd0, START = 0xd8, END = 0xd9, SCAN = 0xda, APP1 = 0xe1, FILL = 0xff };

struct markers {
    struct str exif;
    int scans;
    bool ended;
};

/* Segments are skipped by their lengths, and so are the thumbnails in them. In a scan, FF is otherwise escaped. */
static struct markers read_markers(struct str file)
{
    struct markers found = { 0 };
    const uint8_t *at = (const uint8_t *)file.at, *end = at + file.size;
    while ((at = memchr(at, FILL, end - at)) && ++at < end) {
        uint8_t marker = *at;
        found.ended = marker == END;
        if (found.ended || end - at < 3)
            break;
        if (marker < FIRST_SEGMENT || marker == FILL || (marker >= FIRST_RESTART && marker <= START))
            continue;
        size_t size = MIN(at[1] << 8 | at[2], end - at - 1);
        if (marker == APP1 && !found.exif.at && size >= 8 && memcmp(at + 3, "Exif\0", 6) == 0)
            found.exif = (struct str){ (const char *)at + 3, size - 2 };
        found.scans += marker == SCAN;
        at += 1 + size;
    }
    return found;
}

/* Warnings that cameras' own files raise, and that cost no pixel. A fatal error would have replaced the message. */
static bool is_harmless(const char *message)
{
    return strstr(message, "extraneous bytes before marker") || strstr(message, "Invalid SOS parameters") ||
           strstr(message, "unknown JFIF revision") || strstr(message, "Unknown Adobe color transform");
}

static int refuse(tjhandle decoder, struct err *err)
{
    const char *message = tjGetErrorStr2(decoder);
    if (!decoder || strstr(message, "Insufficient memory"))
        return err_set(err, ERR_OUT_OF_MEMORY, "no memory to decode the JPEG; scale it down");
    return err_set(err, strstr(message, "Unsupported JPEG") ? ERR_UNSUPPORTED : ERR_INVALID_REQUEST,
                   "cannot decode the JPEG (%s); export it again", message);
}

static int decode(tjhandle decoder, struct str file, struct bitmap *bitmap, struct err *err)
{
    const uint8_t *bytes = (const uint8_t *)file.at;
    int width = 0, height = 0, subsampling, space = -1;
    /* It also fails on warnings, and on subsampling that it has no name for but can decode. */
    if (tjDecompressHeader3(decoder, bytes, file.size, &width, &height, &subsampling, &space) < 0 && space < 0)
        return refuse(decoder, err);
    bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
    if (bitmap_allocate(bitmap, width, height, inks ? BITMAP_CMYK : BITMAP_RGB, err) < 0)
        return -1;
    int format = inks ? TJPF_CMYK : TJPF_RGB;
    if (tjDecompress2(decoder, bytes, file.size, bitmap->pixels, width, 0, height, format, TJFLAG_LIMITSCANS) < 0 &&
        !is_harmless(tjGetErrorStr2(decoder)))
        return refuse(decoder, err);
    return 0;
}

int bitmap_from_jpeg(struct str file, struct bitmap *bitmap, struct err *err)
{
    struct markers markers = read_markers(file);
    if (!markers.ended)
        return err_set(err, ERR_INVALID_REQUEST, "the JPEG is cut short; send the whole file");
    if (markers.scans > MAX_SCANS)
        return err_set(err, ERR_INVALID_REQUEST, "the JPEG has over %d scans; export it again", MAX_SCANS);
    bitmap->orientation = exif_orientation(markers.exif);

    tjhandle decoder = tjInitDecompress();
    if (!decoder)
        return refuse(decoder, err);
    int status = decode(decoder, file, bitmap, err);
    tjDestroy(decoder);
    return status;
}
