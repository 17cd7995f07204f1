/* MP3, by libmpg123. libsndfile uses it too, but lets it write to stderr, and stops at a length that it has guessed. */
#include "media/audio/pcm_sink.h"

#include "media/cancel.h"

#include <mpg123.h>

enum { FEED_BYTES = 64 << 10 };

DEFINE_AUTO(mpg123_handle_struct, mpg123_delete);

static int feed(mpg123_handle *decoder, struct str *rest)
{
    struct str piece = { rest->at, MIN(rest->size, FEED_BYTES) };
    *rest = (struct str){ rest->at + piece.size, rest->size - piece.size };
    return piece.size ? mpg123_feed(decoder, (const uint8_t *)piece.at, piece.size) : MPG123_DONE;
}

static int expect_format(mpg123_handle *decoder, struct pcm_sink *sink, struct err *err)
{
    long rate = 0;
    int channels = 0;
    mpg123_getformat(decoder, &rate, &channels, NULL);
    return pcm_sink_begin(sink, rate, channels, 0, err);
}

int decode_mp3(struct str file, struct pcm_sink *sink, struct err *err)
{
    AUTO(mpg123_handle_struct) *decoder = mpg123_new(NULL, NULL);
    mpg123_param(decoder, MPG123_FLAGS, MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2, 0);
    mpg123_param(decoder, MPG123_RESYNC_LIMIT, -1, 0); /* a tag at the end may hold a whole picture */
    int code = mpg123_open_feed(decoder);
    while (code == MPG123_OK || code == MPG123_NEW_FORMAT) {
        float block[PCM_BLOCK];
        size_t bytes = 0;
        code = mpg123_read(decoder, (uint8_t *)block, sizeof block, &bytes);
        if (cancel_check(sink->cancelled, err) < 0 ||
            (bytes && pcm_sink_add(sink, block, bytes / sizeof *block / sink->channels, err) < 0) ||
            (code == MPG123_NEW_FORMAT && expect_format(decoder, sink, err) < 0))
            return -1;
        if (code == MPG123_NEED_MORE)
            code = feed(decoder, &file);
    }
    if (code != MPG123_DONE)
        return err_set(err, ERR_INVALID_REQUEST, "cannot decode the MP3 (%s); export it again",
                       mpg123_strerror(decoder));
    return 0;
}
