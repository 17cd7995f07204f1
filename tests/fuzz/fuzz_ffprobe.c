/* ffprobe's two answers, with a line break between them. Whatever is taken is within the limits. */
#include "media/video/ffprobe.h"

#include <math.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = memchr(data, '\n', size) ?: data + size;
    struct str streams = { (const char *)data, end - data }, frames = { (const char *)end, size - streams.size };
    struct video video = { 0 };
    struct err err;
    if (ffprobe_read_streams(streams, &video, &err) < 0 || ffprobe_read_frames(frames, &video, &err) < 0)
        return 0;
    int64_t width = video.extent.width, height = video.extent.height;
    if (MIN(width, height) < 1 || width * height > VIDEO_MAX_PIXELS || video.frames < 1 || !(video.rate > 0) ||
        !isfinite(video.rate))
        abort();
    return 0;
}
