/* mime.h: recognizes the format of a media file by its first bytes. */
#pragma once

#include "proto/cc.h"

/* The decoder that the daemon uses for a format. */
enum media_decoder {
    DECODER_NONE,
    DECODER_JPEG,
    DECODER_PNG,
    DECODER_WEBP,
    DECODER_SNDFILE,
    DECODER_MPG123,
    DECODER_FFMPEG
};

struct file_signature {
    const char *magic; /* the first bytes, in which a question mark stands for any byte */
    const char *type;  /* such as "image/png", or NULL. An audio type ends in OpenAI's word for its format */
    const char *name;  /* for messages, such as "a GIF", or NULL */
    enum media_decoder decoder;
};

bool mime_begins(const char *bytes, size_t size, const char *magic);

/* Returns NULL for an unknown format. */
const struct file_signature *mime_signature(const char *bytes, size_t size);

/* The signature's `type`, or NULL. */
const char *mime_of(const char *bytes, size_t size);
