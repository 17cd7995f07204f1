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

static int fill(struct str file, struct track *track, struct err *err)
{
    struct str bare = without_tags(file);
    switch (kind_of(bare).reader) {
    case READER_MPG123:
        return track_of_mp3(bare, track, err);
    case READER_SNDFILE: {
        int status = track_of_sndfile(bare, track, err);
        return status == TRACK_DECLINED ? track_of_ffmpeg(file, track, err) : status;
    }
    case READER_FFMPEG:
        return track_of_ffmpeg(file, track, err);
    default:
        return kind_refuse(bare, "a sound file, such as WAV, FLAC or MP3", err);
    }
}

int sound_decode(struct str file, int rate, const atomic_bool *cancelled, struct sound *ret, struct err *err)
{
    __attribute__((cleanup(track_done))) struct track track = { rate, cancelled };
    return fill(file, &track, err) < 0 ? -1 : track_finish(&track, ret, err);
}
