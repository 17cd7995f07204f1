/* file_type.h: what a file is, by its first bytes. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

/* Who can decode it. */
enum reader { READER_NONE, READER_JPEG, READER_PNG, READER_WEBP, READER_SNDFILE, READER_MPG123, READER_FFMPEG };

struct kind {
    const char *name; /* "a GIF", or NULL if it is not recognised; ffmpeg may then still know it */
    enum reader reader;
};

struct kind kind_of(struct str file);

/* Fails, saying what the file is and what is `wanted` instead. */
MUST_USE int kind_refuse(struct str file, const char *wanted, struct err *err);
