/* The first sound track of any other file. ffmpeg only decodes it, to AU: the simplest stream that states its rate. */
#include "media/audio/pcm_sink.h"
#include "media/subprocess.h"

#include <endian.h>

/* Big-endian, as are the samples. */
struct au_header {
    uint32_t magic, header_bytes, data_bytes, encoding, rate, channels;
};

static int read_header(struct subprocess *subprocess, struct pcm_sink *sink, struct err *err)
{
    struct au_header header;
    char notes[256];
    ssize_t size = subprocess_read(subprocess, &header, sizeof header, err);
    if (size < 0)
        return -1;
    size_t more = size == sizeof header ? be32toh(header.header_bytes) - sizeof header : SIZE_MAX;
    if (more > sizeof notes)
        return err_set(err, ERR_INVALID_REQUEST, "ffmpeg finds no sound in the file; check that it plays");
    if (subprocess_read(subprocess, notes, more, err) < 0)
        return -1;
    return pcm_sink_begin(sink, be32toh(header.rate), be32toh(header.channels), 0, err);
}

int decode_with_ffmpeg(struct str file, struct pcm_sink *sink, struct err *err)
{
    AUTO_CLOSE int input = subprocess_input(file, err);
    AUTO(subprocess) *subprocess = NULL;
    const struct command command = {
        "ffmpeg",
        .before = "-nostdin",
        .after = "-map 0:a:0 -map_metadata -1 -c:a pcm_f32be -f au pipe:1",
    };
    if (input < 0 || subprocess_start(&command, input, sink->cancelled, &subprocess, err) < 0 ||
        read_header(subprocess, sink, err) < 0)
        return -1;
    size_t frame_bytes = sink->channels * sizeof(float);
    for (;;) {
        union {
            uint32_t words[PCM_BLOCK];
            float samples[PCM_BLOCK];
        } block;
        ssize_t size = subprocess_read(subprocess, &block, sizeof block / frame_bytes * frame_bytes, err);
        if (size <= 0)
            return (int)size;
        for (size_t i = 0; i < size / sizeof(float); i++)
            block.words[i] = be32toh(block.words[i]);
        if (pcm_sink_add(sink, block.samples, size / frame_bytes, err) < 0)
            return -1;
    }
}
