/* WebP, by libwebp. A still image is an animation of one frame. */
#include "media/image/bitmap.h"
#include "media/image/image.h"

#include <webp/demux.h>

DEFINE_AUTO(WebPDemuxer, WebPDemuxDelete);

static int refuse(struct err *err)
{
    return err_set(err, ERR_INVALID_REQUEST,
                   "the WebP is cut short or corrupt; send the whole file, or export it again");
}

/* The demuxer has checked that the frame lies within the canvas, the rest of which stays transparent. */
static int paint(const WebPIterator *frame, struct bitmap *bitmap, struct err *err)
{
    size_t row = bitmap_row_bytes(bitmap), start = frame->y_offset * row + (size_t)frame->x_offset * 4;
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return err_set(err, ERR_INTERNAL, "cannot start libwebp");
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){ bitmap->pixels + start, (int)row, bitmap->extent.height * row - start };
    VP8StatusCode code = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return err_set(err, ERR_OUT_OF_MEMORY, "no memory to decode the WebP; scale it down");
    return code == VP8_STATUS_OK ? 0 : refuse(err);
}

int bitmap_from_webp(struct str file, struct bitmap *bitmap, struct err *err)
{
    AUTO(WebPDemuxer) *chunks = WebPDemux(&(WebPData){ (const uint8_t *)file.at, file.size });
    __attribute__((cleanup(WebPDemuxReleaseIterator))) WebPIterator frame = { 0 };
    __attribute__((cleanup(WebPDemuxReleaseChunkIterator))) WebPChunkIterator exif = { 0 };
    if (!chunks || !WebPDemuxGetFrame(chunks, 1, &frame))
        return refuse(err);
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        bitmap->orientation = exif_orientation((struct str){ (const char *)exif.chunk.bytes, exif.chunk.size });
    if (bitmap_allocate(bitmap, WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH),
                        WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT), BITMAP_RGBA, err) < 0)
        return -1;
    return paint(&frame, bitmap, err);
}
