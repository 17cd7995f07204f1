#include "proto/mime.h"

/* The first that matches counts. A question mark stands for any byte. */
static const struct {
    const char *start, *type;
} TYPES[] = {
    { "\xff\xd8\xff", "image/jpeg" },
    { "\x89PNG", "image/png" },
    { "RIFF????WEBP", "image/webp" },
    { "GIF8", "image/gif" },
    { "????ftyphei", "image/heic" },
    { "????ftypmif1", "image/heif" },
    { "????ftypavi", "image/avif" },
    { "RIFF????WAVE", "audio/wav" },
    { "fLaC", "audio/flac" },
    { "OggS", "audio/ogg" },
    { "FORM????AIF", "audio/aiff" },
    { "ID3", "audio/mp3" },
    { "\xff\xfb", "audio/mp3" },
    { "\xff\xf3", "audio/mp3" },
    { "\xff\xe3", "audio/mp3" },
    { "????ftypM4A", "audio/m4a" },
    { "????ftyp", "video/mp4" },
    { "RIFF????AVI ", "video/avi" },
    { "\x1a\x45\xdf\xa3", "video/webm" },
};

bool mime_begins(const char *bytes, size_t size, const char *start)
{
    for (size_t i = 0; start[i]; i++)
        if (i == size || (start[i] != '?' && start[i] != bytes[i]))
            return false;
    return true;
}

const char *mime_of(const char *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT(TYPES); i++)
        if (mime_begins(bytes, size, TYPES[i].start))
            return TYPES[i].type;
    return NULL;
}
