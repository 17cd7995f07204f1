#include "proto/mime.h"

/* The first match counts. */
static const struct file_signature SIGNATURES[] = {
    { "\xff\xd8\xff", "image/jpeg", "a JPEG image", DECODER_JPEG },
    { "\x89PNG", "image/png", "a PNG image", DECODER_PNG },
    { "RIFF????WEBP", "image/webp", "a WebP image", DECODER_WEBP },
    { "GIF8", "image/gif", "a GIF", DECODER_FFMPEG },
    { "????ftyphei", "image/heic", "a HEIC image" },
    { "????ftypmif1", "image/heif", "a HEIC or AVIF image" },
    { "????ftypavi", "image/avif", "an AVIF image" },
    { "II*", NULL, "a TIFF image" },
    { "MM?*", NULL, "a TIFF image" },
    { "BM", NULL, "a BMP image" },
    { "\xff\x0a", NULL, "a JPEG XL image" },
    { "????JXL ", NULL, "a JPEG XL image" },
    { "%PDF", NULL, "a PDF document" },
    { "#EXTM3U", NULL, "a playlist" },
    { "RIFF????WAVE", "audio/wav", "a WAV file", DECODER_SNDFILE },
    { "RF64", NULL, "a WAV file", DECODER_SNDFILE },
    { "FORM????AIF", "audio/aiff", "an AIFF file", DECODER_SNDFILE },
    { ".snd", NULL, "an AU file", DECODER_SNDFILE },
    { "fLaC", "audio/flac", "a FLAC file", DECODER_SNDFILE },
    { "OggS", "audio/ogg", "an Ogg file", DECODER_SNDFILE },
    { "ID3", "audio/mp3", NULL, DECODER_FFMPEG }, /* the daemon skips this tag, and looks again */
    { "\xff\xfb", "audio/mp3", "an MP3 file", DECODER_MPG123 },
    { "\xff\xf3", "audio/mp3", "an MP3 file", DECODER_MPG123 },
    { "\xff\xe3", "audio/mp3", "an MP3 file", DECODER_MPG123 },
    { "????ftypM4A", "audio/m4a", "an MP4 or QuickTime file", DECODER_FFMPEG },
    { "????ftyp", "video/mp4", "an MP4 or QuickTime file", DECODER_FFMPEG },
    { "RIFF????AVI ", "video/avi", NULL, DECODER_FFMPEG },
    { "\x1a\x45\xdf\xa3", "video/webm", "a Matroska or WebM file", DECODER_FFMPEG },
};

bool mime_begins(const char *bytes, size_t size, const char *magic)
{
    for (size_t i = 0; magic[i]; i++)
        if (i == size || (magic[i] != '?' && magic[i] != bytes[i]))
            return false;
    return true;
}

const struct file_signature *mime_signature(const char *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT(SIGNATURES); i++)
        if (mime_begins(bytes, size, SIGNATURES[i].magic))
            return &SIGNATURES[i];
    return NULL;
}

const char *mime_of(const char *bytes, size_t size)
{
    const struct file_signature *signature = mime_signature(bytes, size);
    return signature ? signature->type : NULL;
}
