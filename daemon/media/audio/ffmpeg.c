/* The first sound track of any other file. ffmpeg only decodes it, to AU: the simplest stream that states its rate. */
#include "media/audio/pcm_sink.h"
#include "media/subprocess.h"

#include <endian.h>

/* Big-endian, as are the samples. */
struct au_header {
    uint32_t magic, header_bytes, data_bytes, encoding, rate, channels;
};

static int read_header(struct child *child, struct track *track, struct err *err)
{
    struct au_header header;
    char notes[256];
    ssize_t size = child_read(child, &header, sizeof header, err);
    if (size < 0)
        return -1;
    size_t more = size == sizeof header ? be32toh(header.header_bytes) - sizeof header : SIZE_MAX;
    if (more > sizeof notes)
        return err_set(err, ERR_INVALID_REQUEST, "ffmpeg finds no sound in the file; check that it plays");
    if (child_read(child, notes, more, err) < 0)
        return -1;
    return track_expect(track, be32toh(header.rate), be32toh(header.channels), 0, err);
}

int track_of_ffmpeg(struct str file, struct track *track, struct err *err)
{
    AUTO_CLOSE int input = child_input(file, err);
    AUTO(child) *child = NULL;
    const struct command command = {
        "ffmpeg",
        .before = "-nostdin",
        .after = "-map 0:a:0 -map_metadata -1 -c:a pcm_f32be -f au pipe:1",
    };
    if (input < 0 || child_start(&command, input, track->cancelled, &child, err) < 0 ||
        read_header(child, track, err) < 0)
        return -1;
    size_t frame_bytes = track->channels * sizeof(float);
    for (;;) {
        union {
            uint32_t words[TRACK_BLOCK];
            float samples[TRACK_BLOCK];
        } block;
        ssize_t size = child_read(child, &block, sizeof block / frame_bytes * frame_bytes, err);
        if (size <= 0)
            return (int)size;
        for (size_t i = 0; i < size / sizeof(float); i++)
            block.words[i] = be32toh(block.words[i]);
        if (track_add(track, block.samples, size / frame_bytes, err) < 0)
            return -1;
    }
}
