#include "media/audio/waveform.h"

#include "media/audio/pcm_sink.h"
#include "media/file_type.h"

enum { ID3_HEADER_BYTES = 10 };

/* ID3 tags, and their padding, may come before MP3, AAC or FLAC. A tag's size has seven bits to a byte. */
static struct str without_tags(struct str file)
{
    while (file.size >= ID3_HEADER_BYTES && memcmp(file.at, "ID3", 3) == 0) {
        size_t size = 0;
        for (int i = 6; i < ID3_HEADER_BYTES; i++)
            size = size << 7 | (file.at[i] & 0x7f);
        size = MIN(size + ID3_HEADER_BYTES, file.size);
        while (size < file.size && file.at[size] == 0)
            size++;
        file = (struct str){ file.at + size, file.size - size };
    }
    return file;
}

static int fill(struct str file, struct pcm_sink *sink, struct err *err)
{
    struct str bare = without_tags(file);
    switch (file_type_of(bare).decoder) {
    case DECODER_MPG123:
        return decode_mp3(bare, sink, err);
    case DECODER_SNDFILE: {
        int status = decode_with_sndfile(bare, sink, err);
        return status == AUDIO_UNRECOGNIZED ? decode_with_ffmpeg(file, sink, err) : status;
    }
    case DECODER_FFMPEG:
        return decode_with_ffmpeg(file, sink, err);
    default:
        return file_type_refuse(bare, "a sound file, such as WAV, FLAC or MP3", err);
    }
}

int waveform_decode(struct str file, int rate, const atomic_bool *cancelled, struct waveform *ret, struct err *err)
{
    __attribute__((cleanup(pcm_sink_done))) struct pcm_sink sink = { rate, cancelled };
    return fill(file, &sink, err) < 0 ? -1 : pcm_sink_finish(&sink, ret, err);
}
