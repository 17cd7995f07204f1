/* WAV, AIFF, AU, FLAC, Vorbis and Opus, by libsndfile. */
#include "media/audio/pcm_sink.h"

#include <pthread.h>
#include <sndfile.h>

struct cursor {
    struct str file;
    sf_count_t at; /* may be beyond the end */
};

static sf_count_t on_length(void *context)
{
    return (sf_count_t)((struct cursor *)context)->file.size;
}

static sf_count_t on_tell(void *context)
{
    return ((struct cursor *)context)->at;
}

static sf_count_t on_seek(sf_count_t offset, int whence, void *context)
{
    sf_count_t from = whence == SEEK_CUR ? on_tell(context) : whence == SEEK_END ? on_length(context) : 0, to;
    if (__builtin_add_overflow(from, offset, &to) || to < 0)
        return -1;
    return ((struct cursor *)context)->at = to;
}

static sf_count_t on_read(void *into, sf_count_t size, void *context)
{
    struct cursor *cursor = context;
    size = MIN(size, on_length(cursor) - cursor->at);
    if (size <= 0)
        return 0;
    memcpy(into, cursor->file.at + cursor->at, size);
    cursor->at += size;
    return size;
}

/* Opening writes to globals of the library's. */
static SNDFILE *open_alone(struct cursor *cursor, SF_INFO *info)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    SNDFILE *file =
        sf_open_virtual(&(SF_VIRTUAL_IO){ on_length, on_seek, on_read, NULL, on_tell }, SFM_READ, info, cursor);
    pthread_mutex_unlock(&lock);
    return file;
}

static int decode(SNDFILE *file, const SF_INFO *info, struct pcm_sink *sink, struct err *err)
{
    if (pcm_sink_begin(sink, info->samplerate, info->channels, info->frames == SF_COUNT_MAX ? 0 : info->frames, err) <
        0)
        return -1;
    for (;;) {
        float block[PCM_BLOCK];
        sf_count_t frames = sf_readf_float(file, block, PCM_BLOCK / info->channels);
        if (sf_error(file))
            return err_set(err, ERR_INVALID_REQUEST, "the sound is cut short or corrupt (%s); export it again",
                           sf_strerror(file));
        if (frames <= 0)
            return 0;
        if (pcm_sink_add(sink, block, frames, err) < 0)
            return -1;
    }
}

int decode_with_sndfile(struct str file, struct pcm_sink *sink, struct err *err)
{
    struct cursor cursor = { file };
    SF_INFO info = { 0 };
    SNDFILE *opened = open_alone(&cursor, &info);
    if (!opened)
        return AUDIO_UNRECOGNIZED;
    int status = decode(opened, &info, sink, err);
    sf_close(opened);
    return status;
}
